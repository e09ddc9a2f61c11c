// Stands in for csrc/common/ptx.cuh, and for the few CUDA built-ins that the kernels use.
//
// Whatever touches a kernel's memory is here, where sanitizers see it, and not in the scheduler.
#pragma once

#include <math.h>

#include <cstdlib>
#include <stdexcept>

#include "common/context.h"
#include "scheduler.h"

#define __global__
#define __grid_constant__
#define __launch_bounds__(...)
#define TF_DEVICE inline

#define threadIdx (emulator::self().index)
#define blockIdx (emulator::self().block)
#define blockDim (emulator::self().block_size)
#define gridDim (emulator::self().grid_size)

// With CUDA's alignments, so that UBSan refuses what a GPU would.
struct alignas(16) float4 {
  float x, y, z, w;
};
struct alignas(16) uint4 {
  uint32_t x, y, z, w;
};
struct alignas(8) uint2 {
  uint32_t x, y;
};

inline uint32_t __float_as_uint(float value) { return __builtin_bit_cast(uint32_t, value); }
inline float __uint_as_float(uint32_t word) { return __builtin_bit_cast(float, word); }
inline uint4 __ldg(const uint4* source) { return *source; }
inline void __syncthreads() { emulator::block_barrier(); }

inline float __shfl_xor_sync(unsigned lanes, float value, int mask) {
  if (~lanes) emulator::fail("only whole warps may shuffle");
  return __uint_as_float(emulator::shuffle_xor(__float_as_uint(value), mask));
}

inline void atomicAdd(float* target, float value) {
  float before, after;
  __atomic_load(target, &before, __ATOMIC_RELAXED);
  do {
    after = before + value;
  } while (!__atomic_compare_exchange(target, &before, &after, true, __ATOMIC_RELAXED,
                                      __ATOMIC_RELAXED));
}

namespace topofast::cuda {

inline char* shared_memory() { return emulator::self().shared; }

inline void require_aligned(const void* address) {
  if (reinterpret_cast<uintptr_t>(address) % 16) emulator::fail("misaligned address");
}

inline void require_shared(const void* address) {
  require_aligned(address);
  const size_t offset = static_cast<const char*>(address) - shared_memory();
  if (offset >= emulator::self().shared_bytes) emulator::fail("address outside shared memory");
}

// The target is NaN from now until the wait: the hardware may write it at any time between.
inline void copy_async(void* target, const void* source, bool valid) {
  emulator::Thread& thread = emulator::self();
  require_shared(target);
  require_aligned(source);
  if (thread.pending == sizeof thread.copies / sizeof *thread.copies)
    emulator::fail("too many copies in flight");
  *static_cast<uint4*>(target) = {~0u, ~0u, ~0u, ~0u};
  thread.copies[thread.pending++] = {target, valid ? source : nullptr, thread.group};
}

inline void commit_copies() { ++emulator::self().group; }

template <int kPending>
void wait_for_copies() {
  emulator::Thread& thread = emulator::self();
  int kept = 0;
  for (int i = 0; i < thread.pending; ++i) {
    const emulator::Copy copy = thread.copies[i];
    if (copy.group + kPending >= thread.group) {
      thread.copies[kept++] = copy;
    } else {
      *static_cast<uint4*>(copy.target) =
          copy.source ? *static_cast<const uint4*>(copy.source) : uint4{};
    }
  }
  thread.pending = kept;
}

inline void load_matrices(uint32_t (&words)[4], const void* row) {
  require_shared(row);
  for (int i = 0; i < 4; ++i) words[i] = static_cast<const uint32_t*>(row)[i];
  emulator::deal_matrices(words);
}

#define TF_MMA(Element, operands)                                                                \
  inline void mma(Element, float (&sums)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) { \
    emulator::multiply(emulator::Operands::operands, sums, a, b0, b1);                           \
  }
TF_MMA(BFloat16, kBFloat16)
TF_MMA(Float16, kFloat16)
TF_MMA(float, kTf32)

inline uint32_t pair_up(BFloat16, float low, float high) {
  const auto round = [](float value) {  // To the nearest, with ties to even.
    const uint32_t word = __float_as_uint(value);
    return value != value ? 0x7fff : (word + 0x7fff + (word >> 16 & 1)) >> 16;
  };
  return round(low) | round(high) << 16;
}

inline uint32_t pair_up(Float16, float low, float high) {
  const auto round = [](float value) {
    return uint32_t(__builtin_bit_cast(uint16_t, _Float16(value)));
  };
  return round(low) | round(high) << 16;
}

inline uint32_t to_tf32(float value) {  // To the nearest, with ties away from zero.
  return value != value ? 0x7fffe000 : (__float_as_uint(value) + 0x1000) & 0xffffe000;
}

struct Device {
  int shared_bytes;
  int multiprocessors;
};

// TOPOFAST_EMULATOR_SM is 80, 86, 89 or 90. One multiprocessor lets small tests reach tall tiles.
inline Device describe(const Context&) {
  const char* setting = std::getenv("TOPOFAST_EMULATOR_SM");
  const int sm = setting ? std::atoi(setting) : 90;
  return {(sm == 90 ? 227 : sm == 80 ? 163 : 99) << 10, 1};
}

template <class... Parameters, class... Arguments>
void launch(const Context& context, void (*kernel)(Parameters...), dim3 grid, int threads,
            int shared_bytes, const Arguments&... arguments) {
  static_assert((0 + ... + ((sizeof(Parameters) + 7) / 8 * 8)) <= 4096, "too much for a launch");
  if (!grid.x || !grid.y || grid.x >> 31 || grid.y >> 16 || grid.z != 1 ||
      shared_bytes > describe(context).shared_bytes) {
    throw std::runtime_error("emulator: invalid launch configuration");
  }
  const auto body = [&] { kernel(arguments...); };
  const auto call = [](const void* erased) { (*static_cast<const decltype(body)*>(erased))(); };
  emulator::run(grid, threads, shared_bytes, call, &body);
}

}  // namespace topofast::cuda
