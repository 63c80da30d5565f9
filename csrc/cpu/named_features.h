// Every feature that deep-irt-plus has for an answer, by name. tests/models/plain_features.py
// works each out again from the whole history.
//
// `put(name, value)` either notes the name or writes the value, so the two cannot disagree.
#pragma once

#include <algorithm>
#include <cmath>
#include <string>
#include <vector>

#include "records.h"

namespace ktfast {

// Which features to give.
struct Groups {
  bool statistics, practice, repeats, history, standing;
  bool timed, items, responses;  // what the training log had
};

// A question, and its student's records from before it.
struct Question {
  int32_t position;
  double now;
  const Student* student;
  std::vector<const Record*> skills;
  const Record* item;
  float easiness, item_easiness, item_answers, slope;
  bool repeated;

  float trust() const { return item_answers / (item_answers + 30); }
};

// Something measured of an answer, such as its hints, and the names of its two features.
struct Measure {
  std::string if_right, if_wrong;
  float value;
};

// 0 where it is unknown.
inline float log_of(float count) { return count > 0 ? std::log(1 + count) : 0; }

inline float elapsed_since(const Record& record, const Question& question) {
  return record.tries() > 0 ? gap(question.now, record.when) : 0;
}

// 1 for right, -1 for wrong, and 0 if there were not so many.
inline float outcome_before(const Record& record, int back) {
  return record.tries() > back ? 2.f * (record.outcomes >> back & 1) - 1 : 0;
}

template <class Put>
void put_counts(Put& put, const Record& record, const Question& question, const Groups& groups) {
  const float met = record.tries() > 0, elapsed = elapsed_since(record, question);
  put("wrong", log_of(record.wrong) / 2);
  put("right", log_of(record.right) / 2);
  put("few_wrong", 1 / (1 + record.wrong));
  put("few_right", 1 / (1 + record.right));
  put("balance", (record.right - record.wrong) / (record.tries() + 2));
  put("new", 1 - met);
  put("gap", log_of(elapsed) / 6);
  put("just_now", met / (1 + elapsed / (groups.timed ? 60 : 1)));
  put("ability", record.surprise / (record.variance + 1));  // one Newton step of a Rasch model
}

template <class Put>
void put_history(Put& put, const Record& record, const Question& question, const Groups& groups) {
  const float met = record.tries() > 0, elapsed = elapsed_since(record, question);
  put("outcome_1", outcome_before(record, 0));
  put("outcome_2", outcome_before(record, 1));
  put("outcome_3", outcome_before(record, 2));
  put("lately", record.lately);
  put("steady_rating", record.rating[kSteady]);
  put("quick_rating", record.rating[kQuick]);
  put("gap_1", log_of(record.gaps[0]) / 6);
  put("gap_2", log_of(record.gaps[1]) / 6);
  put("since_right", record.right > 0 ? log_of(record.since_right + elapsed) / 6 : 0);
  put("since_first", log_of(record.since_first + elapsed) / 6);
  const float short_fade = fading(elapsed, 0, groups.timed);
  const float long_fade = fading(elapsed, 1, groups.timed);
  put("short_wrong", log_of(short_fade * record.faded[0][0]));
  put("short_right", log_of(short_fade * record.faded[0][1]));
  put("long_wrong", log_of(long_fade * record.faded[1][0]) / 2);
  put("long_right", log_of(long_fade * record.faded[1][1]) / 2);
  if (groups.timed) {
    put("answers_since", met * log_of(question.position - record.position) / 3);
    put("sittings", log_of(record.sittings) / 2);
    put("this_hour", met / (1 + elapsed / 3600));
  }
  if (groups.responses) {
    put("slow_right", (record.outcomes & 1) * record.response / 2);
    put("slow_wrong", (~record.outcomes & 1) * record.response / 2);
  }
}

// The steady rating as it was before the question's sitting; without a clock, as it is.
inline float rested_rating(const Question& question, bool timed) {
  const Student& student = *question.student;
  const bool rested = !timed || elapsed_since(student.overall, question) >= kSittingGap;
  return rested ? student.overall.rating[kSteady] : student.rested_rating;
}

// For mastery: see standing.py.
template <class Put>
void put_standing(Put& put, const Question& question, const Groups& groups) {
  bool same_sitting = false;
  for (const Record* skill : question.skills)
    same_sitting |=
        groups.timed && skill->tries() > 0 && elapsed_since(*skill, question) < kSittingGap;
  put("new_item", question.item->tries() == 0);
  put("same_sitting", same_sitting);
  put("item_easiness", question.item_easiness);
  put("slope", question.slope);
  const float easiness = question.easiness - question.item_easiness;
  const float rating = rested_rating(question, groups.timed);
  put("skill_easiness", easiness);
  put.mean("", question.skills, [&](const Record& skill) {
    const float met = skill.tries() > 0, elapsed = elapsed_since(skill, question);
    put("practised", met);
    put("easiness_if_practised", met * easiness);
    put("rating_if_practised", met * rating);
    put("rating_if_new", (1 - met) * rating);
    put("skill_steady_rating", skill.rating[kSteady]);
    put("skill_middling_rating", skill.rating[kMiddling]);
    put("skill_quick_rating", skill.rating[kQuick]);
    put("tries", log_of(skill.tries()) / 2);
    put("right", log_of(skill.right) / 2);
    put("not_wrong", -log_of(skill.wrong) / 2);
    if (!groups.timed) return;
    put("boost", met * (elapsed < kSittingGap));
    put("fresh", -log_of(elapsed / kSittingGap) / 4);
    put("fresh_right", log_of(fading(elapsed, 1, true) * skill.faded[1][1]) / 2);
  });
}

// The context x: all that is known before the answer.
template <class Put>
void put_context(Put& put, const Question& question, const Groups& groups) {
  const Student& student = *question.student;
  const Record& overall = student.overall;
  const auto counts = [&](const Record& record) { put_counts(put, record, question, groups); };
  const auto history = [&](const Record& record) { put_history(put, record, question, groups); };
  if (groups.statistics) {
    put("easiness", question.easiness);
    put("item_easiness", question.item_easiness);
    put("trust", question.trust());
    put("item_answers", log_of(question.item_answers) / 5);
  }
  if (groups.practice) {
    put.mean("skill_", question.skills, counts);
    put("ability", overall.surprise / (overall.variance + 1.5f));
    put("gap", log_of(elapsed_since(overall, question)) / 6);
    put("early", 1 / std::sqrt(1.f + question.position));
  }
  if (groups.repeats) {
    const float run = question.repeated * (student.run + 1);
    put("repeat", question.repeated);
    put("repeat_of_right", question.repeated * student.outcome);
    put("repeats", log_of(run));
    put("first_repeat", run == 1);
    put("previous_outcome", student.outcome);
  }
  if (groups.history) {
    put("skills", log_of(question.skills.size() - 1));
    if (groups.timed) {
      const float met = overall.tries() > 0, elapsed = elapsed_since(overall, question);
      put("this_second", met / (1 + elapsed));
      put("this_moment", met / (1 + elapsed / 8));
      put("this_minute", met / (1 + elapsed / 60));
    }
    put.of("overall_", overall, history);
    put.mean("skill_", question.skills, history);
    if (groups.items) {
      put.of("item_", *question.item, counts);
      put.of("item_", *question.item, history);
    }
  }
  if (groups.standing) put_standing(put, question, groups);
}

// The evidence y: the answer itself.
template <class Put>
void put_evidence(Put& put, const Question& question, const Event& event,
                  const std::vector<Measure>& measures) {
  const float sign = 2 * event.correct - 1;
  put("outcome", sign);
  put("surprise", 2 * event.surprise);
  put("repeated_outcome", sign * question.repeated);
  put("trusted_outcome", sign * question.trust());
  for (const Measure& measure : measures) {
    put(measure.if_right.c_str(), event.correct * log_of(measure.value) / 2);
    put(measure.if_wrong.c_str(), !event.correct * log_of(measure.value) / 2);
  }
}

}  // namespace ktfast
