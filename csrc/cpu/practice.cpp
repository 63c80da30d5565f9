// The ledgers of the baselines and of live students, whose records are a 64-bit key and some
// doubles.
#include "practice.h"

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

// The ledgers after write(pair, values) on the record of each pair of an owner and a key. A new
// record has the values `blank`, and `owners` never falls.
template <class Write>
py::list rewritten(const py::list& ledgers, const Array<int64_t>& owners,
                   const Array<int64_t>& keys, std::vector<double> blank, Write write) {
  blank.insert(blank.begin(), 0);  // for the key
  py::list after;
  int64_t pair = 0;
  for (int64_t student = 0; student < py::ssize_t(ledgers.size()); ++student) {
    int64_t end = pair;
    while (end < keys.size() && *owners.data(end) == student) ++end;
    const Ledger ledger = Ledger(ledgers[student], blank.size() * sizeof(double))
                              .opened({keys.data() + pair, keys.data() + end}, blank.data());
    for (; pair < end; ++pair) write(pair, ledger.find<double>(*keys.data(pair)) + 1);
    after.append(ledger.bytes);
  }
  return after;
}

// Puts `values [R, D]` under those keys.
py::list store(const py::list& ledgers, const Array<int64_t>& owners, const Array<int64_t>& keys,
               const Array<double>& values) {
  const py::ssize_t width = values.shape(1);
  return rewritten(ledgers, owners, keys, std::vector<double>(width),
                   [&](int64_t pair, double* own) { std::copy_n(values.data(pair), width, own); });
}

// Each record is a count, and the latest time that is not NaN.
py::list note(const py::list& ledgers, const Array<int64_t>& owners, const Array<int64_t>& keys,
              const Array<double>& times) {
  return rewritten(ledgers, owners, keys, {0, NAN}, [&](int64_t pair, double* own) {
    own[0] += 1;
    own[1] = std::fmax(own[1], *times.data(pair));
  });
}

}  // namespace

void bind_practice(py::module_& module) {
  module.def("count_practice", count);
  module.def("recall", recall);
  module.def("store", store);
  module.def("note_practice", note);
}

}  // namespace ktfast
