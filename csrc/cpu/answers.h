// Stretches of students' histories, as the scans that have no parameters read them.
#pragma once

#include <pybind11/numpy.h>

#include <cmath>
#include <cstdint>

namespace ktfast {

// Arrays are read through data(i, j), which checks that the indices are within the shape.
template <class T>
using Array = pybind11::array_t<T, pybind11::array::c_style | pybind11::array::forcecast>;

constexpr double kUntimedGap = 60;  // seconds after the previous answer, for one without its time

// NaN stays NaN, and a clock that went backwards counts as no time.
inline double gap(double now, double before) { return now < before ? 0 : now - before; }

// A part of an array.
template <class T>
struct Span {
  const T *first, *last;
  const T* begin() const { return first; }
  const T* end() const { return last; }
  int64_t size() const { return last - first; }
};

// From practice.Answers. Shapes: B students, L answers, and E pairs of an answer and a skill.
struct Answers {
  explicit Answers(const pybind11::tuple& fields)
      : lengths(fields[0]),
        positions(fields[1]),
        correct(fields[2]),
        skills(fields[3]),
        starts(fields[4]),
        timed(!fields[5].is_none()),
        times(timed ? Array<double>(fields[5]) : Array<double>()) {}

  int64_t students() const { return lengths.size(); }
  int64_t rows() const { return starts.size(); }

  // The skills of `count` answers from `row` on.
  Span<int64_t> skills_of(int64_t row, int64_t count = 1) const {
    const int64_t first = *starts.data(row);
    const int64_t last = row + count < rows() ? *starts.data(row + count) : skills.size();
    if (first < 0 || first >= last || last > skills.size())
      throw pybind11::value_error("an answer has no skills");
    return {skills.data() + first, skills.data() + last};
  }

  // In seconds, or else in answers. `previous` is NaN before a student's first answer.
  double time_of(int64_t row, int64_t position, double previous) const {
    const double time = timed ? *times.data(row) : position;
    return std::isnan(time) ? (std::isnan(previous) ? 0 : previous) + kUntimedGap : time;
  }

  const Array<int64_t> lengths, positions, correct, skills, starts;
  const bool timed;
  const Array<double> times;
};

}  // namespace ktfast
