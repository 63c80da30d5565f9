#include "../bindings.h"
#include "cuda_note.h"  // written by CMakeLists.txt
#include "launch.h"
#include "practice.h"

PYBIND11_MODULE(_cpu, module) {
  using namespace ktfast;
  bind_kernels(module);
  bind_practice(module);
  bind_features(module);
  module.attr("cuda_note") = KT_CUDA_NOTE;
  module.def("instruction_sets", instruction_sets);
  module.def(
      "attention",
      [](LaunchFields launch, ProblemFields problem, bool strict, Addresses<7> operands) {
        attention(unpack(launch), unpack(problem), with_addresses<Attention>(operands, strict));
      },
      Unlocked());
}
