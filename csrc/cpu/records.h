// What deep-irt-plus keeps about a student: a record of all their answers, and one for each skill
// and each item that they have met. Saved states hold these bytes, so a change needs a migration.
#pragma once

#include <cmath>
#include <cstdint>

#include "answers.h"

namespace ktfast {

enum Speed { kSteady, kMiddling, kQuick, kSpeeds };  // how fast a rating is taken to change
constexpr int kSpans = 2;
constexpr float kSpanSeconds[kSpans] = {600, 2 * 86400}, kSpanAnswers[kSpans] = {10, 100};
constexpr float kSittingGap = 1800;  // seconds without an answer that end a sitting

struct Record {
  int32_t key = 0;
  int32_t position = 0;  // of the latest answer, in the student's history
  double when = NAN;     // its time
  float wrong = 0, right = 0;
  float surprise = 0, variance = 0;  // sums of outcome minus expectation, and of its variance
  uint32_t outcomes = 0;             // a bit each, the latest lowest
  float sittings = 0;
  float gaps[2] = {};     // before the latest answer, and the one before it
  float since_right = 0;  // from the latest right answer, and from the first answer, to `when`
  float since_first = 0;
  float response = 0;           // log(1 + the latest response time)
  float lately = 0;             // surprises, each a step older worth 0.8 as much
  float faded[kSpans][2] = {};  // wrong and right answers, as they had faded by `when`
  float rating[kSpeeds] = {};
  float settled[kSpeeds] = {};  // how far the rating's variance is below the prior's

  float tries() const { return wrong + right; }
};

struct Student {
  Record overall;
  double question = 0;  // the latest one
  float outcome = 0;
  float run = 0;             // how many times running it had come before
  double rested_rating = 0;  // the steady one, as the latest sitting began
};

enum Scope { kOverall, kSkill, kItem };

// Ability on a question is the sum of three ratings, each a random walk seen through outcomes.
constexpr float kPriorVariance[3] = {0.5f, 0.4f, 0.3f};
constexpr float kDrift[kSpeeds][3] = {
    {0.001f, 0.01f, 0.02f}, {0.001f, 0.05f, 0.1f}, {0.04f, 0.25f, 0.3f}};

inline float rating_variance(const Record& record, Scope scope, int speed) {
  return kPriorVariance[scope] - record.settled[speed];
}

// An answer, as the records take it in.
struct Event {
  int32_t position;
  double now;
  bool timed;
  int correct;
  float surprise, variance, response;
  float pull[kSpeeds], information[kSpeeds];  // on ability, and about it
};

inline float fading(float elapsed, int span, bool timed) {
  return 1 / (1 + elapsed / (timed ? kSpanSeconds : kSpanAnswers)[span]);
}

// `share` is the record's weight in the question's ability.
inline void take_in(Record& record, Scope scope, float share, const Event& event) {
  const bool first = record.tries() == 0;
  const float elapsed = first ? 0 : gap(event.now, record.when);
  record.sittings += first || elapsed >= kSittingGap;
  record.gaps[1] = record.gaps[0];
  record.gaps[0] = elapsed;
  record.since_right = event.correct ? 0 : record.since_right + elapsed;
  record.since_first += elapsed;
  record.position = event.position;
  record.when = event.now;
  (event.correct ? record.right : record.wrong) += 1;
  record.outcomes = record.outcomes << 1 | event.correct;
  record.surprise += event.surprise;
  record.variance += event.variance;
  record.lately = 0.8f * record.lately + event.surprise;
  record.response = event.response;
  for (int span = 0; span < kSpans; ++span) {
    for (float& count : record.faded[span]) count *= fading(elapsed, span, event.timed);
    record.faded[span][event.correct] += 1;
  }
  for (int speed = 0; speed < kSpeeds; ++speed) {
    const float gain = share * rating_variance(record, scope, speed);
    record.rating[speed] += gain * event.pull[speed];
    record.settled[speed] += gain * gain * event.information[speed] - kDrift[speed][scope];
  }
}

}  // namespace ktfast
