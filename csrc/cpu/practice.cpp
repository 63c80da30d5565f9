// The ledgers of the baselines and of live students, whose records are a 64-bit key and some
// doubles.
#include "practice.h"

#include <pybind11/stl.h>

#include "answers.h"
#include "ledger.h"

namespace ktfast {
namespace {

namespace py = pybind11;

struct Tally {
  int64_t key = 0;
  double outcomes[2] = {};  // wrong and right
  double when = NAN;
};

// [E, 3]: wrong answers, right answers and the gap on each skill. [L]: the gap since any answer.
// Then the new ledgers and clocks.
py::tuple count(const py::tuple& fields, const py::list& ledgers, const Array<double>& clocks) {
  const Answers answers(fields);
  const Tally blank;
  Array<double> on_skill({answers.skills.size(), py::ssize_t{3}});
  Array<double> since_answer(answers.rows()), clocks_after(answers.students());
  py::list after;
  int64_t row = 0, pair = 0;
  for (int64_t student = 0; student < answers.students(); ++student) {
    const int64_t length = *answers.lengths.data(student);
    const auto met = answers.skills_of(row, length);
    const Ledger ledger =
        Ledger(ledgers[student], sizeof blank).opened({met.begin(), met.end()}, &blank);
    double last = *clocks.data(student);
    for (int64_t step = 0; step < length; ++step, ++row) {
      const double now = answers.time_of(row, *answers.positions.data(student) + step, last);
      *since_answer.mutable_data(row) = gap(now, last);
      for (const int64_t skill : answers.skills_of(row)) {
        Tally& tally = *ledger.find<Tally>(skill);
        double* out = on_skill.mutable_data(pair++);
        out[0] = tally.outcomes[0], out[1] = tally.outcomes[1], out[2] = gap(now, tally.when);
        ++tally.outcomes[*answers.correct.data(row) != 0];
        tally.when = now;
      }
      last = now;
    }
    *clocks_after.mutable_data(student) = last;
    after.append(ledger.bytes);
  }
  return py::make_tuple(on_skill, since_answer, after, clocks_after);
}

// [R, D]: the values under each owner's key, or `blank [D]` where there are none.
Array<double> recall(const py::list& ledgers, const Array<int64_t>& owners,
                     const Array<int64_t>& keys, const Array<double>& blank) {
  const py::ssize_t width = blank.size();
  Array<double> values({keys.size(), width});
  for (int64_t row = 0; row < keys.size(); ++row) {
    const Ledger ledger(ledgers[*owners.data(row)], (1 + width) * sizeof(double));
    const double* record = ledger.find<double>(*keys.data(row));
    std::copy_n(record ? record + 1 : blank.data(), width, values.mutable_data(row));
  }
  return values;
}

// The ledger after write(&key, values) on each key's record. A new one has the values `blank`.
template <class Write>
py::bytes rewritten(const py::bytes& old, Span<int64_t> keys, std::vector<double> blank,
                    Write write) {
  blank.insert(blank.begin(), 0);  // for the key
  const Ledger ledger =
      Ledger(old, blank.size() * sizeof(double)).opened({keys.begin(), keys.end()}, blank.data());
  for (const int64_t& key : keys) write(&key, ledger.find<double>(key) + 1);
  return ledger.bytes;
}

// The same for each student's keys, where `owners` never falls.
template <class Write>
py::list each_rewritten(const py::list& ledgers, const Array<int64_t>& owners,
                        const Array<int64_t>& keys, const std::vector<double>& blank, Write write) {
  py::list after;
  for (int64_t student = 0, end = 0; student < py::ssize_t(ledgers.size()); ++student) {
    const int64_t start = end;
    while (end < keys.size() && *owners.data(end) == student) ++end;
    after.append(
        rewritten(ledgers[student], {keys.data() + start, keys.data() + end}, blank,
                  [&](const int64_t* key, double* own) { write(key - keys.data(), own); }));
  }
  return after;
}

// Puts `values [R, D]` under those keys.
py::list store(const py::list& ledgers, const Array<int64_t>& owners, const Array<int64_t>& keys,
               const Array<double>& values) {
  const py::ssize_t width = values.shape(1);
  return each_rewritten(
      ledgers, owners, keys, std::vector<double>(width),
      [&](int64_t pair, double* own) { std::copy_n(values.data(pair), width, own); });
}

// A live student's record of a skill is a count, and the latest time that is not NaN.
const std::vector<double> kUnpractised{0, NAN};

void note(double* own, double time) {
  own[0] += 1;
  own[1] = std::fmax(own[1], time);
}

py::list note_practice(const py::list& ledgers, const Array<int64_t>& owners,
                       const Array<int64_t>& keys, const Array<double>& times) {
  return each_rewritten(ledgers, owners, keys, kUnpractised,
                        [&](int64_t pair, double* own) { note(own, *times.data(pair)); });
}

// For a single answer, where making arrays would take most of the time.
py::bytes note_answer(const py::bytes& ledger, const std::vector<int64_t>& skills, double time) {
  return rewritten(ledger, {skills.data(), skills.data() + skills.size()}, kUnpractised,
                   [&](const int64_t*, double* own) { note(own, time); });
}

}  // namespace

void bind_practice(py::module_& module) {
  module.def("count_practice", count);
  module.def("recall", recall);
  module.def("store", store);
  module.def("note_practice", note_practice);
  module.def("note_answer", note_answer);
}

}  // namespace ktfast
