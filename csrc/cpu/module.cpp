#include "../bindings.h"
#include "cuda_note.h"  // written by CMakeLists.txt
#include "launch.h"
#include "practice.h"

PYBIND11_MODULE(_cpu, module) {
  using namespace ktfast;
  bind_kernels(module);
  bind_practice(module);
  module.attr("cuda_note") = KT_CUDA_NOTE;
  module.def("instruction_sets", instruction_sets);
  module.def("is_amd", is_amd);
  module.def(
      "tall_product",
      [](LaunchFields launch, int64_t rows, int ins, int outs, Addresses<4> operands,
         bool over_rows) {
        tall_product(unpack(launch), with_addresses<TallProduct>(operands, rows, ins, outs),
                     over_rows);
      },
      pybind11::call_guard<pybind11::gil_scoped_release>());
  module.def(
      "attention",
      [](LaunchFields launch, ProblemFields problem, bool strict, Addresses<7> operands) {
        attention(unpack(launch), unpack(problem), with_addresses<Attention>(operands, strict));
      },
      pybind11::call_guard<pybind11::gil_scoped_release>());
  module.def("multiply_adds", [](LaunchFields launch, int64_t repeats) {
    return multiply_adds(unpack(launch), repeats);
  });
}
