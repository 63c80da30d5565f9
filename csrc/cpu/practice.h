// What a student's earlier answers say about the next one: counts, gaps and surprises.
//
// These are scans over answers with no parameters, so they run on the host for every device.
#pragma once

#include <pybind11/pybind11.h>

namespace ktfast {

void bind_practice(pybind11::module_& module);  // for the baselines
void bind_features(pybind11::module_& module);  // for deep-irt-plus

}  // namespace ktfast
