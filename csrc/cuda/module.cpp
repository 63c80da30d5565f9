#include "launch.h"

// After launch.h, whose overloads its templates call.
#include "../bindings.h"

PYBIND11_MODULE(_cuda, module) {
  ktfast::bind_kernels(module);
  ktfast::bind_hyper_scan<ktfast::Half>(module, "half_hyper_forward", "half_hyper_backward");
  module.def("half_pitch", ktfast::half_pitch);
  module.def("shared_bytes", ktfast::shared_bytes);
  module.attr("built_with") = KT_BUILT_WITH;
}
