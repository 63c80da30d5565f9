// What a student's earlier answers say about the next one: counts, gaps and surprises.
//
// These are scans over answers with no parameters, so they run on the host for every device.
// Shapes: B students, L answers, E pairs of an answer and a skill, and C cells a student.
#pragma once

#include <pybind11/pybind11.h>

namespace ktfast {

void bind_practice(pybind11::module_& module);

}  // namespace ktfast
