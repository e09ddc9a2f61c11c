# Builds _topofast, one pybind11 module with every backend in it. It never sees torch, so that one
# build serves every version of torch.
cmake_minimum_required(VERSION 3.24)
project(topofast LANGUAGES CXX)

option(TOPOFAST_CUDA "Build the CUDA kernels" OFF)
option(TOPOFAST_CPU "Build the CPU kernels" ON)
option(TOPOFAST_EMULATOR "Build the CUDA kernels for the CPU emulator, for tests" OFF)
option(TOPOFAST_STRICT "Refuse warnings, register spills and local memory" OFF)
set(TOPOFAST_MODULE _topofast CACHE STRING "The name of the module")
set(TOPOFAST_SOURCE_DIGEST "" CACHE STRING "What the package expects of csrc; setup.py sets it")

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wno-unknown-pragmas>")
if(TOPOFAST_STRICT)
  add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Werror>"
    "$<$<COMPILE_LANGUAGE:CUDA>:-Xptxas=-warn-spills,-warn-lmem-usage,-Werror>")
endif()
include_directories(csrc)

set(CPU_SOURCES
  csrc/common/pack_cpu.cpp csrc/common/gram_cpu.cpp
  csrc/pixel_mlp/forward_cpu.cpp csrc/pixel_mlp/backward_cpu.cpp
  csrc/cheb_conv/cheb_conv_cpu.cpp csrc/laplacian/laplacian_cpu.cpp)
set(CUDA_SOURCES
  csrc/common/pack_cuda.cu
  csrc/pixel_mlp/forward_cuda.cu csrc/pixel_mlp/backward_cuda.cu
  csrc/cheb_conv/cheb_conv_cuda.cu csrc/laplacian/laplacian_cuda.cu)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)
pybind11_add_module(native NO_EXTRAS csrc/bindings.cpp csrc/common/backends.cpp csrc/common/pack.cpp
  csrc/pixel_mlp/pixel_mlp.cpp csrc/cheb_conv/cheb_conv.cpp csrc/laplacian/laplacian.cpp)
set_target_properties(native PROPERTIES OUTPUT_NAME ${TOPOFAST_MODULE})
target_compile_definitions(native PRIVATE
  TF_MODULE=${TOPOFAST_MODULE} TF_SOURCE_DIGEST="${TOPOFAST_SOURCE_DIGEST}")

function(add_backend name)
  add_library(${name} OBJECT ${PROJECT_SOURCE_DIR}/csrc/common/kernels.cpp ${ARGN})
  target_compile_definitions(${name} PRIVATE TF_BACKEND=${name})
  target_link_libraries(native PRIVATE ${name})
endfunction()

function(add_cpu_backend name)
  add_backend(${name} ${CPU_SOURCES})
  target_compile_options(${name} PRIVATE -ffp-contract=fast -fno-math-errno ${ARGN})
  target_link_libraries(${name} PUBLIC $<TARGET_NAME_IF_EXISTS:OpenMP::OpenMP_CXX>)
endfunction()

if(TOPOFAST_CPU)
  find_package(OpenMP COMPONENTS CXX)
  add_cpu_backend(baseline)
  target_compile_definitions(native PRIVATE TF_HAS_CPU)
  if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
    set(AVX512 -mfma -mavx512f -mavx512vl -mavx512bw -mavx512dq)
    add_cpu_backend(avx2 -mavx2 -mfma -mtune=skylake)
    add_cpu_backend(avx512 ${AVX512})
    add_cpu_backend(avx512_bf16 ${AVX512} -mavx512bf16)
    target_compile_definitions(native PRIVATE TF_HAS_X86)
  endif()
endif()

if(TOPOFAST_CUDA)
  if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
    set(CMAKE_CUDA_ARCHITECTURES 80-real 86-real 89-real 90)  # 90 brings PTX, for later GPUs.
  endif()
  enable_language(CUDA)
  add_backend(cuda ${CUDA_SOURCES})
  set_target_properties(cuda native PROPERTIES
    CUDA_STANDARD 17 CUDA_RUNTIME_LIBRARY Static CUDA_VISIBILITY_PRESET hidden)
elseif(TOPOFAST_EMULATOR)
  add_subdirectory(tests/emulator)
endif()
if(TARGET cuda)
  target_compile_definitions(cuda PRIVATE TF_GPU)
  target_compile_definitions(native PRIVATE TF_HAS_CUDA)
endif()
