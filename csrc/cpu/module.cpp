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
  module.def("is_amd_with_avx512", is_amd_with_avx512);
  module.def(
      "dense_product",
      [](LaunchFields launch, bool transposed, int64_t rows, int64_t depth, int width,
         Addresses<4> operands) {
        dense_product(unpack(launch),
                      with_addresses<DenseProduct>(operands, transposed, rows, depth, width));
      },
      Unlocked());
  module.def(
      "dropout",
      [](LaunchFields launch, float rate, int64_t seed, int64_t count, Addresses<2> operands) {
        dropout(unpack(launch), with_addresses<Dropout>(operands, rate, seed, count));
      },
      Unlocked());
  module.def(
      "sparse_linear",
      [](LaunchFields launch, bool backward, int64_t rows, int depth, int width,
         Addresses<3> operands) {
        sparse_linear(unpack(launch),
                      with_addresses<SparseLinear>(operands, backward, rows, depth, width));
      },
      Unlocked());
  module.attr("lstm_taped") = int{kLstmTaped};
  module.attr("panel_vectors") = kPanelVectors;
  module.def(
      "lstm",
      [](LaunchFields launch, ProblemFields problem, bool backward, Addresses<8> operands) {
        lstm(unpack(launch), unpack(problem), with_addresses<Lstm>(operands), backward);
      },
      Unlocked());
}
