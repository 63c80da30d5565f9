#include "../bindings.h"
#include "launch.h"

PYBIND11_MODULE(_cuda, module) {
  ktfast::bind_kernels(module);
  module.def("shared_bytes", ktfast::shared_bytes);
  module.attr("built_with") = KT_BUILT_WITH;
}
