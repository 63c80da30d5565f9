#include "../bindings.h"
#include "launch.h"

PYBIND11_MODULE(_cpu, module) {
  using namespace ktfast;
  bind_kernels(module);
  module.def("instruction_sets", instruction_sets);
  module.def("multiply_adds", [](LaunchFields launch, int64_t repeats) {
    return multiply_adds(unpack(launch), repeats);
  });
}
