# Two extension modules that do not link PyTorch. setup.py drives this.
cmake_minimum_required(VERSION 3.24)
project(ktfast LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)
find_package(Threads REQUIRED)

# No link-time optimisation, which would mix code built for different instruction sets.
pybind11_add_module(_cpu NO_EXTRAS csrc/cpu/module.cpp csrc/cpu/launch.cpp csrc/cpu/practice.cpp
                    csrc/cpu/features.cpp)
target_link_libraries(_cpu PRIVATE Threads::Threads)
# Why there are no CUDA kernels. A header takes any punctuation, where a -D flag would not.
file(CONFIGURE OUTPUT generated/cuda_note.h @ONLY
     CONTENT "#define KT_CUDA_NOTE R\"note(@KT_CUDA_NOTE@)note\"\n")
target_include_directories(_cpu PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated)
if(NOT APPLE) # where a second OpenMP beside PyTorch's aborts the process
  find_package(OpenMP)
  if(OpenMP_CXX_FOUND)
    target_link_libraries(_cpu PRIVATE OpenMP::OpenMP_CXX)
  endif()
endif()

function(add_instruction_set name)
  add_library(${name} OBJECT csrc/cpu/tasks.cpp)
  target_compile_definitions(${name} PRIVATE KT_ISA=${name})
  target_compile_options(
    ${name} PRIVATE -Wall -Wextra -ffp-contract=fast -fno-trapping-math -fno-math-errno ${ARGN})
  target_link_libraries(_cpu PRIVATE ${name})
endfunction()

add_instruction_set(baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_instruction_set(avx2 -mavx2 -mfma)
  add_instruction_set(avx512 -mavx512f -mfma)
  target_compile_definitions(_cpu PRIVATE KT_X86_VARIANTS)
endif()

if(CMAKE_CUDA_COMPILER)
  enable_language(CUDA)
  pybind11_add_module(_cuda NO_EXTRAS csrc/cuda/module.cpp csrc/cuda/launch.cu)
  set_target_properties(_cuda PROPERTIES CUDA_STANDARD 17 CUDA_RUNTIME_LIBRARY Static)
  target_include_directories(_cuda PRIVATE csrc/cuda/platform)
  target_compile_options(_cuda PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:--threads=0>)
  target_link_options(_cuda PRIVATE LINKER:--exclude-libs,ALL) # keeps our CUDA runtime private
  string(REPLACE ";" " " architectures "${CMAKE_CUDA_ARCHITECTURES}")
  target_compile_definitions(
    _cuda PRIVATE KT_BUILT_WITH="nvcc ${CMAKE_CUDA_COMPILER_VERSION} for ${architectures}")
endif()
