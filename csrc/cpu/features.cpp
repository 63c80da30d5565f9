// Walks students' answers for deep-irt-plus: gives each one's features, and keeps the records.
// context.py describes the arguments.
#include "named_features.h"

#include <pybind11/stl.h>

#include <string>

#include "ledger.h"
#include "practice.h"

namespace ktfast {
namespace {

namespace py = pybind11;

const Record kBlank;

Ledger::Key skill_key(int64_t skill) { return 2 * skill; }
Ledger::Key item_key(int64_t item) { return 2 * item + 1; }

struct Names {
  std::vector<std::string> names;
  std::string prefix;

  void operator()(const char* name, float) { names.push_back(prefix + name); }
  template <class Describe>
  void of(const char* scope, const Record& record, Describe describe) {
    prefix = scope;
    describe(record);
    prefix = "";
  }
  template <class Describe>
  void mean(const char* scope, const std::vector<const Record*>&, Describe describe) {
    of(scope, kBlank, describe);
  }
};

// Adds to a row of zeros.
struct Values {
  float* out;
  float weight = 1;

  void operator()(const char*, float value) { *out++ += weight * value; }
  template <class Describe>
  void of(const char*, const Record& record, Describe describe) {
    describe(record);
  }
  template <class Describe>
  void mean(const char*, const std::vector<const Record*>& records, Describe describe) {
    float* const first = out;
    weight = 1.f / records.size();
    for (const Record* record : records) {
      out = first;
      describe(*record);
    }
    weight = 1;
  }
};

Student student_from(const py::bytes& saved) {
  const std::string_view bytes = saved;
  Student student;
  if (!bytes.empty() && bytes.size() != sizeof student)
    throw py::value_error("not a state of deep-irt-plus");
  std::copy(bytes.begin(), bytes.end(), reinterpret_cast<char*>(&student));
  return student;
}

Array<float> zeros(py::ssize_t rows, size_t width) {
  Array<float> array({rows, py::ssize_t(width)});
  std::fill_n(array.mutable_data(), array.size(), 0.f);
  return array;
}

// The answers, and what the training students say of their skills and items.
struct Inputs : Answers {
  Inputs(const py::tuple& answers, const py::tuple& fields)
      : Answers(answers),
        items(fields[0]),
        folds(fields[1]),
        of_skills(fields[2]),
        of_items(fields[3]),
        marks(fields[4]) {
    if (of_items.shape(2) != 3) throw py::value_error("an item has three statistics");
  }

  // Unseen items have no record, as they are not one item.
  template <class Visit>
  void keys_of(int64_t row, int64_t count, Visit visit) const {
    for (const int64_t skill : skills_of(row, count)) visit(skill_key(skill));
    for (int64_t each = row; each < row + count; ++each)
      if (*items.data(each) > 0) visit(item_key(*items.data(each)));
  }

  // Fills `question` in, and returns a number that is the same when it is asked again.
  double pose(Question& question, int64_t row, int64_t position, const Student& student,
              const Ledger& ledger) const {
    const auto record = [&](Ledger::Key key) {
      const Record* found = ledger.find<Record>(key);
      return found ? found : &kBlank;
    };
    const int64_t item = *items.data(row), fold = *folds.data(row);
    const float* of_item = of_items.data(fold, item);
    const auto own = skills_of(row);
    double easiness = of_item[0], mean_mark = 0;
    const double share = 1.0 / own.size();
    question.skills.clear();
    for (const int64_t skill : own) {
      easiness += share * *of_skills.data(fold, skill);
      mean_mark += share * *marks.data(skill);
      question.skills.push_back(record(skill_key(skill)));
    }
    const double identity = of_items.shape(1) > 1 ? item : mean_mark;
    question.position = position;
    question.now = time_of(row, position, student.overall.when);
    question.student = &student;
    question.item = item > 0 ? record(item_key(item)) : &kBlank;
    question.easiness = easiness;
    question.item_easiness = of_item[0];
    question.item_answers = of_item[1];
    question.slope = 1 + of_item[2];
    question.repeated = identity > 0 && std::abs(identity - student.question) < 1e-6;
    return identity;
  }

  const Array<int32_t> items;
  const Array<int64_t> folds;
  const Array<float> of_skills, of_items;
  const Array<int64_t> marks;
};

float chance(float logit) { return 1 / (1 + std::exp(-logit)); }

// Calls visit(record, scope, share) on each record that bears on the question.
template <class Visit>
void each_record(const Question& question, Visit visit) {
  visit(question.student->overall, kOverall, 1.f);
  for (const Record* record : question.skills) visit(*record, kSkill, 1.f / question.skills.size());
  if (question.item != &kBlank) visit(*question.item, kItem, 1.f);
}

Event event_of(const Question& question, bool timed, int correct, float response_time) {
  const float expected = chance(question.easiness);
  Event event{question.position,         question.now,          timed, correct, correct - expected,
              expected * (1 - expected), log_of(response_time), {},    {}};
  for (int speed = 0; speed < kSpeeds; ++speed) {
    float ability = 0, variance = 0;
    each_record(question, [&](const Record& record, Scope scope, float share) {
      ability += share * record.rating[speed];
      variance += share * share * rating_variance(record, scope, speed);
    });
    // A Kalman filter's step, damped half as much: slopes are fitted to uncertain abilities
    // already.
    const float p = chance(question.easiness + question.slope * ability);
    const float information = question.slope * question.slope * p * (1 - p);
    const float damping = 1 + variance * information;
    event.pull[speed] = question.slope * (correct - p) / std::sqrt(damping);
    event.information[speed] = information / damping;
  }
  return event;
}

class Describer {
 public:
  Describer(const std::array<bool, 8>& on, const std::vector<std::string>& measures)
      : groups_{on[0], on[1], on[2], on[3], on[4], on[5], on[6], on[7]} {
    for (const std::string& name : measures) {
      if (name == "response_time") response_ = measures_.size();
      measures_.push_back({name + "_if_right", name + "_if_wrong", 0});
    }
    const Student student;
    const Question question{0, 0, &student, {}, &kBlank, 0, 0, 0, 1, false};
    Names before, after;
    put_context(before, question, groups_);
    put_evidence(after, question, Event{}, measures_);
    context_names = before.names;
    evidence_names = after.names;
  }

  // The context and the evidence of each answer, and each student and ledger after them.
  py::tuple walk(const py::tuple& answers, const py::tuple& fields,
                 const std::vector<Array<float>>& measured, const py::list& students,
                 const py::list& ledgers) const {
    const Inputs inputs(answers, fields);
    Array<float> context = zeros(inputs.rows(), context_names.size());
    Array<float> evidence = zeros(inputs.rows(), evidence_names.size());
    std::vector<Measure> measures = measures_;
    py::list students_after, ledgers_after;
    Question question{};
    int64_t row = 0;
    for (int64_t index = 0; index < inputs.students(); ++index) {
      const int64_t length = *inputs.lengths.data(index), start = *inputs.positions.data(index);
      std::vector<Ledger::Key> keys;
      inputs.keys_of(row, length, [&](Ledger::Key key) { keys.push_back(key); });
      const Ledger ledger = Ledger(ledgers[index], sizeof kBlank).opened(std::move(keys), &kBlank);
      Student student = student_from(students[index]);
      for (int64_t step = 0; step < length; ++step, ++row) {
        const double identity = inputs.pose(question, row, start + step, student, ledger);
        for (size_t each = 0; each < measures.size(); ++each)
          measures[each].value = *measured.at(each).data(row);
        const Event event = event_of(question, groups_.timed, *inputs.correct.data(row) != 0,
                                     groups_.responses ? measures.at(response_).value : 0);
        Values before{context.mutable_data(row)}, after{evidence.mutable_data(row)};
        put_context(before, question, groups_);
        put_evidence(after, question, event, measures);
        student.rested_rating = rested_rating(question, groups_.timed);
        each_record(question, [&](const Record& record, Scope scope, float share) {
          take_in(const_cast<Record&>(record), scope, share, event);  // in this walk's own copies
        });
        student.run = question.repeated * (student.run + 1);
        student.question = identity;
        student.outcome = event.correct;
      }
      students_after.append(py::bytes(reinterpret_cast<const char*>(&student), sizeof student));
      ledgers_after.append(ledger.bytes);
    }
    return py::make_tuple(context, evidence, students_after, ledgers_after);
  }

  // The context of questions, each put to the student that `askers` numbers.
  Array<float> ask(const py::tuple& answers, const py::tuple& fields, const Array<int64_t>& askers,
                   const py::list& students, const py::list& ledgers) const {
    const Inputs inputs(answers, fields);
    Array<float> context = zeros(inputs.rows(), context_names.size());
    Question question{};
    for (int64_t row = 0; row < inputs.rows();) {
      const int64_t index = *askers.data(row);
      const Student student = student_from(students[index]);
      const Ledger ledger(ledgers[index], sizeof kBlank);
      for (; row < inputs.rows() && *askers.data(row) == index; ++row) {
        inputs.pose(question, row, *inputs.positions.data(row), student, ledger);
        if (groups_.standing && groups_.timed)  // also for a student whose answers had no times
          question.now = std::fmax(question.now, student.overall.when + kSittingGap);
        Values put{context.mutable_data(row)};
        put_context(put, question, groups_);
      }
    }
    return context;
  }

  std::vector<std::string> context_names, evidence_names;

 private:
  Groups groups_;
  std::vector<Measure> measures_;
  size_t response_ = 0;  // which of them is the response time
};

}  // namespace

void bind_features(py::module_& module) {
  module.attr("sitting_gap") = kSittingGap;
  // For migrations, which know only the first fields.
  module.def("record_of", [](Ledger::Key key, double when, const std::array<float, 4>& sums) {
    Record record;
    record.key = key, record.when = when;
    record.wrong = sums[0], record.right = sums[1], record.surprise = sums[2],
    record.variance = sums[3];
    return py::bytes(reinterpret_cast<const char*>(&record), sizeof record);
  });
  py::class_<Describer>(module, "Describer", py::module_local())
      .def(py::init<std::array<bool, 8>, std::vector<std::string>>())
      .def_readonly("context_names", &Describer::context_names)
      .def_readonly("evidence_names", &Describer::evidence_names)
      .def("walk", &Describer::walk)
      .def("ask", &Describer::ask);
}

}  // namespace ktfast
