// All that the CUDA kernels know of the hardware: the inline PTX, and the one way to launch.
//
// The emulator in tests/emulator replaces this file and no other, so this is the code that tests
// without a GPU cannot reach. Keep it small, and read every change against the PTX manual.
#pragma once

#include <cuda_runtime.h>

#include <stdexcept>
#include <string>

#include "common/context.h"

#define TF_DEVICE __device__ __forceinline__

namespace topofast::cuda {

TF_DEVICE char* shared_memory() {
  extern __shared__ __align__(128) char memory[];
  return memory;
}

TF_DEVICE uint32_t shared_address(const void* pointer) {
  return uint32_t(__cvta_generic_to_shared(pointer));
}

// Starts to copy 16 bytes to shared memory, or to write zeros there if the source is not `valid`.
TF_DEVICE void copy_async(void* target, const void* source, bool valid) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
               :
               : "r"(shared_address(target)), "l"(__cvta_generic_to_global(source)),
                 "r"(valid ? 16 : 0)
               : "memory");
}

TF_DEVICE void commit_copies() { asm volatile("cp.async.commit_group;" : : : "memory"); }

// Waits for all but this thread's newest kPending groups of copies.
template <int kPending>
TF_DEVICE void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" : : "n"(kPending) : "memory");
}

// Lane 8 i + r names row r of matrix i, and gets word lane % 4 of row lane / 4 of each matrix.
TF_DEVICE void load_matrices(uint32_t (&words)[4], const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "r"(shared_address(row))
               : "memory");
}

// sums (16 x 8) += a (16 x 8 words) b (8 words x 8). The float tag stands for TF32.
#define TF_MMA(Element, shape, type)                                                 \
  TF_DEVICE void mma(Element, float (&sums)[4], const uint32_t (&a)[4], uint32_t b0, \
                     uint32_t b1) {                                                  \
    asm volatile("mma.sync.aligned." shape ".row.col.f32." type "." type             \
                 ".f32 "                                                             \
                 "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"   \
                 : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])        \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));    \
  }
TF_MMA(BFloat16, "m16n8k16", "bf16")
TF_MMA(Float16, "m16n8k16", "f16")
TF_MMA(float, "m16n8k8", "tf32")

// The instruction puts its first operand into the upper half.
TF_DEVICE uint32_t pair_up(BFloat16, float low, float high) {
  uint32_t word;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  return word;
}

TF_DEVICE uint32_t pair_up(Float16, float low, float high) {
  uint32_t word;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  return word;
}

TF_DEVICE uint32_t to_tf32(float value) {
  uint32_t word;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(word) : "f"(value));
  return word;
}

inline void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // Or the next launch would report it again.
  throw std::runtime_error(std::string("CUDA error in topofast: ") + cudaGetErrorString(status));
}

struct Device {
  int shared_bytes;  // The most that a block may ask for.
  int multiprocessors;
};

inline Device describe(const Context& context) {
  Device device;
  check(cudaDeviceGetAttribute(&device.shared_bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin,
                               context.device));
  check(cudaDeviceGetAttribute(&device.multiprocessors, cudaDevAttrMultiProcessorCount,
                               context.device));
  return device;
}

// Nothing here waits for the device or allocates, so a stream may be captured into a graph.
template <class... Parameters, class... Arguments>
void launch(const Context& context, void (*kernel)(Parameters...), dim3 grid, int threads,
            int shared_bytes, const Arguments&... arguments) {
  check(cudaSetDevice(context.device));  // This copy of the runtime is not torch's.
  if (shared_bytes > 48 << 10) {
    // Always the maximum, so that threads launching different sizes do not undo each other.
    const int most = describe(context).shared_bytes;
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, most));
  }
  kernel<<<grid, threads, shared_bytes, static_cast<cudaStream_t>(context.stream)>>>(arguments...);
  check(cudaGetLastError());
}

}  // namespace topofast::cuda
