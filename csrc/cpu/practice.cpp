#include "practice.h"

#include <pybind11/numpy.h>

#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

namespace ktfast {
namespace {

namespace py = pybind11;
template <class T>
using Array = py::array_t<T, py::array::c_style | py::array::forcecast>;

constexpr double kUntimedGap = 60;  // seconds after the previous answer, for one without its time
constexpr double kHalfTrust = 30;   // an item with this many training answers counts half
constexpr int kStatistics = 4, kOnSkill = 9, kOverall = 3, kRepeats = 5;

// Arrays are read through data(i, j), which checks that the indices are within the shape.
template <class T>
Array<T> copy_of(py::handle source) {
  const auto array = source.cast<Array<T>>();
  return Array<T>({array.shape(), array.shape() + array.ndim()}, array.data());
}

// NaN stays NaN, and a clock that went backwards counts as no time.
double gap(double now, double before) { return now < before ? 0 : now - before; }

// Walks the answers, and keeps each student's tally and clock. A cell of the tally holds the wrong
// and the right answers on a skill, any further sums, and lastly when it was practised.
class Walk {
 public:
  struct Pair {
    int64_t member, skill;  // member: its place among all the answers' skills
    double* cell;
  };
  struct Answer {
    int64_t student, row, position;
    int correct;
    double now, since_answer;
    std::vector<Pair> pairs;
  };

  // `answers` is practice.Answers.
  Walk(const py::tuple& answers, py::handle tally, py::handle clock)
      : lengths(answers[0]),
        positions(answers[1]),
        correct(answers[2]),
        skills(answers[3]),
        sizes(answers[4]),
        timed(!answers[5].is_none()),
        times(timed ? Array<double>(answers[5]) : Array<double>()),
        tally(copy_of<double>(tally)),
        clock(copy_of<double>(clock)),
        when(this->tally.shape(2) - 1) {}

  // Calls visit(answer) before it counts that answer.
  template <class Visit>
  void run(Visit visit) {
    const int64_t cells = tally.shape(1);
    int64_t member = 0;
    std::vector<int64_t> used_by(cells, -1);
    Answer answer{};
    for (; answer.student < lengths.size(); ++answer.student) {
      double& last = *clock.mutable_data(answer.student);
      answer.position = *positions.data(answer.student);
      for (int64_t left = *lengths.data(answer.student); left > 0; --left) {
        answer.correct = *correct.data(answer.row) != 0;
        answer.now = timed ? *times.data(answer.row) : answer.position;
        if (std::isnan(answer.now)) answer.now = (std::isnan(last) ? 0 : last) + kUntimedGap;
        answer.since_answer = gap(answer.now, last);
        answer.pairs.clear();
        // Two skills of one answer that share a cell count once.
        for (const int64_t end = member + *sizes.data(answer.row); member < end; ++member) {
          const int64_t skill = *skills.data(member), cell = skill % cells;
          if (std::exchange(used_by[cell], answer.row) != answer.row)
            answer.pairs.push_back({member, skill, tally.mutable_data(answer.student, cell)});
        }
        visit(answer);
        for (const Pair& pair : answer.pairs) {
          ++pair.cell[answer.correct];
          pair.cell[when] = answer.now;
        }
        last = answer.now;
        ++answer.row, ++answer.position;
      }
    }
  }

  const Array<int64_t> lengths, positions, correct, skills, sizes;
  const bool timed;
  const Array<double> times;
  Array<double> tally, clock;
  const int64_t when;
};

// [E, 3]: wrong answers, right answers and the gap on each skill. [L]: the gap since any answer.
py::tuple count(const py::tuple& answers, py::handle tally, py::handle clock) {
  Walk walk(answers, tally, clock);
  Array<double> on_skill({walk.skills.size(), py::ssize_t{3}});
  Array<double> since_answer(walk.sizes.size());
  walk.run([&](const Walk::Answer& answer) {
    *since_answer.mutable_data(answer.row) = answer.since_answer;
    for (const auto& [member, skill, cell] : answer.pairs) {
      double* out = on_skill.mutable_data(member);
      out[0] = cell[0], out[1] = cell[1], out[2] = gap(answer.now, cell[walk.when]);
    }
  });
  return py::make_tuple(on_skill, since_answer, walk.tally, walk.clock);
}

// deep-irt-plus's features from before each answer, those of the answer itself, and the state.
// context.py describes the arguments.
py::tuple describe(const py::tuple& answers, const Array<int64_t>& items,
                   const Array<int64_t>& folds, const Array<float>& of_skills,
                   const Array<float>& of_items, const Array<int64_t>& marks,
                   const py::tuple& state) {
  Walk walk(answers, state[0], state[1]);
  Array<double> surprises = copy_of<double>(state[2]), lasts = copy_of<double>(state[3]);
  if (walk.when != 4 || surprises.shape(1) != 2 || lasts.shape(1) != 3 || of_items.shape(2) != 2)
    throw py::value_error("not a state of deep-irt-plus");
  const py::ssize_t rows = items.size();
  Array<float> before({rows, py::ssize_t{kStatistics + kOnSkill + kOverall + kRepeats}});
  Array<float> own({rows, py::ssize_t{4}});
  const auto put = [](float* out, std::initializer_list<double> values) {
    return std::copy(values.begin(), values.end(), out);
  };

  walk.run([&](const Walk::Answer& answer) {
    const int64_t item = *items.data(answer.row), fold = *folds.data(answer.row);
    const float* of_item = of_items.data(fold, item);
    const double share = 1.0 / answer.pairs.size(), trust = of_item[1] / (of_item[1] + kHalfTrust);
    double easiness = of_item[0], mean_mark = 0;
    for (const auto& pair : answer.pairs) {
      easiness += share * *of_skills.data(fold, pair.skill);
      mean_mark += share * *marks.data(pair.skill);
    }
    const double expected = 1 / (1 + std::exp(-easiness));
    const double surprise = answer.correct - expected, variance = expected * (1 - expected);
    float* out = put(before.mutable_data(answer.row),
                     {easiness, of_item[0], trust, std::log1p(of_item[1]) / 5});

    double means[kOnSkill] = {};
    for (const auto& [member, skill, cell] : answer.pairs) {
      const double wrong = cell[0], right = cell[1], since = gap(answer.now, cell[walk.when]);
      const bool never = std::isnan(since);
      const double on_skill[kOnSkill] = {
          std::log1p(wrong) / 2,
          std::log1p(right) / 2,
          1 / (1 + wrong),
          1 / (1 + right),
          (right - wrong) / (wrong + right + 2),
          double(never),
          never ? 0 : std::log1p(since) / 6,
          never ? 0 : 1 / (1 + since / (walk.timed ? kUntimedGap : 1)),
          cell[2] / (cell[3] + 1),  // a one-step Rasch ability on the skill
      };
      for (int i = 0; i < kOnSkill; ++i) means[i] += share * on_skill[i];
      cell[2] += surprise, cell[3] += variance;
    }
    out = std::copy_n(means, kOnSkill, out);

    double* overall = surprises.mutable_data(answer.student);
    out = put(out,
              {overall[0] / (overall[1] + 1.5), std::log1p(std::fmax(answer.since_answer, 0)) / 6,
               1 / std::sqrt(1.0 + answer.position)});
    overall[0] += surprise, overall[1] += variance;

    // Whether, and how often, the question has just been tried. Unseen ones are never alike.
    double* last = lasts.mutable_data(answer.student);
    const double question = of_items.shape(1) > 1 ? item : mean_mark;
    const double same = question > 0 && std::abs(question - last[0]) < 1e-6;
    const double run = same * (last[2] + 1), sign = 2 * answer.correct - 1;
    put(out, {same, same * last[1], std::log1p(run), double(run == 1), last[1]});
    last[0] = question, last[1] = answer.correct, last[2] = run;

    put(own.mutable_data(answer.row), {sign, 2 * surprise, sign * same, sign * trust});
  });
  return py::make_tuple(before, own, walk.tally, walk.clock, surprises, lasts);
}

}  // namespace

void bind_practice(py::module_& module) {
  module.def("count_practice", count);
  module.def("describe_practice", describe);
}

}  // namespace ktfast
