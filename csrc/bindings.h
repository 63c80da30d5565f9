// Exposes kernels.h to Python. Each struct arrives as a tuple in field order, pointers as integers.
#pragma once

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <array>
#include <tuple>

#include "kernels.h"

namespace ktfast {

struct Address {
  uintptr_t value;
  template <class T>
  operator T*() const {
    return reinterpret_cast<T*>(value);
  }
};

template <size_t Count>
using Addresses = std::array<uintptr_t, Count>;
using LaunchFields = std::tuple<int, int, int, uintptr_t>;
using ProblemFields = std::tuple<int64_t, int64_t, int, int, uintptr_t, uintptr_t, int>;
using HyperFields = std::tuple<int, int, float, float>;
using AttentionFields = std::tuple<int, float, float, int>;

template <class Struct, size_t Count, class... Leading>
Struct with_addresses(const Addresses<Count>& addresses, Leading... leading) {
  return std::apply([&](auto... each) { return Struct{leading..., Address{each}...}; }, addresses);
}

inline Launch unpack(const LaunchFields& fields) {
  const auto [threads, isa, device, stream] = fields;
  return {threads, isa, device, Address{stream}};
}

inline Problem unpack(const ProblemFields& fields) {
  const auto [students, rows, slots, dim, starts, lengths, shared] = fields;
  return {students, rows, slots, dim, Address{starts}, Address{lengths}, shared};
}

template <class Element>
HyperInputsOf<Element> unpack(const HyperFields& fields, const Addresses<9>& addresses) {
  const auto [rounds, lags, delta1, delta2] = fields;
  return with_addresses<HyperInputsOf<Element>>(addresses, rounds, lags, delta1, delta2);
}

inline AttentionInputs unpack(const AttentionFields& fields, const Addresses<7>& addresses) {
  const auto [strict, dropout, floor, half] = fields;
  return with_addresses<AttentionInputs>(addresses, strict, dropout, floor, half);
}

using Unlocked = pybind11::call_guard<pybind11::gil_scoped_release>;

template <class Element>
void bind_hyper_scan(pybind11::module_& module, const char* forward, const char* backward) {
  module.def(
      forward,
      [](LaunchFields launch, ProblemFields problem, HyperFields sizes, Addresses<9> in,
         uintptr_t state, Addresses<2> out) {
        hyper_forward(unpack(launch), unpack(problem), unpack<Element>(sizes, in), Address{state},
                      with_addresses<ScanOutputs>(out));
      },
      Unlocked());
  module.def(
      backward,
      [](LaunchFields launch, ProblemFields problem, HyperFields sizes, Addresses<9> in,
         Addresses<8> grad) {
        hyper_backward(unpack(launch), unpack(problem), unpack<Element>(sizes, in),
                       with_addresses<HyperGradients>(grad));
      },
      Unlocked());
}

inline void bind_kernels(pybind11::module_& module) {
  module.attr("checkpoint_interval") = checkpoint_interval();
  module.def("lanes", [](LaunchFields launch) { return lanes(unpack(launch)); });
  module.def("memory_parts", [](LaunchFields launch, ProblemFields problem) {
    return memory_parts(unpack(launch), unpack(problem));
  });
  module.def(
      "memory_forward",
      [](LaunchFields launch, ProblemFields problem, Addresses<5> in, Addresses<2> out) {
        memory_forward(unpack(launch), unpack(problem), with_addresses<MemoryInputs>(in),
                       with_addresses<ScanOutputs>(out));
      },
      Unlocked());
  module.def(
      "memory_backward",
      [](LaunchFields launch, ProblemFields problem, Addresses<5> in, Addresses<6> grad) {
        memory_backward(unpack(launch), unpack(problem), with_addresses<MemoryInputs>(in),
                        with_addresses<MemoryGradients>(grad));
      },
      Unlocked());
  module.def("hyper_parts", [](LaunchFields launch, ProblemFields problem) {
    return hyper_parts(unpack(launch), unpack(problem));
  });
  module.def("hyper_workspace", [](ProblemFields problem, int lags, bool half, bool backward) {
    return hyper_workspace(unpack(problem), lags, half, backward);
  });
  bind_hyper_scan<float>(module, "hyper_forward", "hyper_backward");
  module.def(
      "attention_forward",
      [](LaunchFields launch, ProblemFields problem, AttentionFields settings, Addresses<7> in) {
        attention_forward(unpack(launch), unpack(problem), unpack(settings, in));
      },
      Unlocked());
  module.def(
      "attention_backward",
      [](LaunchFields launch, ProblemFields problem, AttentionFields settings, Addresses<7> in,
         Addresses<5> grad) {
        attention_backward(unpack(launch), unpack(problem), unpack(settings, in),
                           with_addresses<AttentionGradients>(grad));
      },
      Unlocked());
}

}  // namespace ktfast
