// What every kernel is given, whichever op it belongs to and wherever it runs.
//
// Python has checked shapes, types and indices before any of this is reached. Tensors are
// contiguous and 16-byte aligned unless their strides are given.
#pragma once

#include <cstddef>
#include <cstdint>

// Shared inline code is always inlined. A copy left out of line in the AVX-512 build could be the
// one that the linker keeps for all the others.
#ifdef __CUDACC__
#define TF_INLINE __host__ __device__ __forceinline__
#define TF_UNROLL
#else
#define TF_INLINE inline __attribute__((always_inline))
#define TF_UNROLL _Pragma("GCC unroll 16")
#endif

namespace topofast {

struct Kernels;

// The type of a product's operands. Sums are float32 in every case.
enum class Precision { kFloat32, kBFloat16, kFloat16 };

struct BFloat16 {
  uint16_t bits;
};

struct Float16 {
  uint16_t bits;
};

// One call's surroundings.
struct Context {
  const Kernels* kernels;
  int threads;         // CPU only
  int device;          // CUDA only
  void* stream;        // CUDA only
  bool deterministic;  // Repeat bit for bit, at some cost in speed.

  // Workspace comes from the caller's allocator, is 64-byte aligned, and lasts for the call.
  void* (*allocator)(void* owner, size_t bytes);
  void* owner;

  template <class T>
  T* allocate(int64_t count) const {
    return static_cast<T*>(allocator(owner, count * sizeof(T)));
  }
};

// A sparse matrix in compressed rows.
struct Csr {
  const int32_t* starts;
  const int32_t* columns;
  const float* values;
  int rows;
  int width;
};

// Operands of products are padded with zeros to a multiple of this many columns.
constexpr int kPad = 16;

template <class T>
TF_INLINE constexpr T lesser(T a, T b) {
  return b < a ? b : a;
}

template <class T>
TF_INLINE constexpr T greater(T a, T b) {
  return a < b ? b : a;
}

template <class T>
TF_INLINE constexpr T ceil_div(T value, int divisor) {
  return (value + divisor - 1) / divisor;
}

TF_INLINE constexpr int padded(int width) { return ceil_div(width, kPad) * kPad; }

}  // namespace topofast
