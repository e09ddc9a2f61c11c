// The matrix product that all CUDA kernels share, on tensor cores: rows in shared memory times
// packed weights in global memory.
//
// Each warp owns some groups of 16 columns, so a weight is used by one warp only, and staging it
// in shared memory would gain nothing. Weights are packed in fragment order instead, and go from
// L2 straight to registers, 16 bytes a lane, one step ahead of their use.
//
// Float32 takes three TF32 products: high x high, and the two of high x low. Tensor cores truncate
// as they add, so those are summed apart and then added with ordinary rounding (Ootomo and Yokota,
// 2022). The error is then that of float32.
#pragma once

#include "common/quad.cuh"

namespace topofast::cuda {

// A step is 8 words along k. Packed weights lie as [group][step][lane] of uint4.
template <class T>
constexpr int kStep = 32 / sizeof(T);

// Added to a row in shared memory. With rows an odd multiple of 16 bytes apart, the eight that
// ldmatrix reads together lie in different banks.
template <class T>
constexpr int kSkew = 16 / sizeof(T);

// A group's columns are dealt to its two 8-column fragments in pairs, so that a thread ends up
// with four neighbours. This is the group's column for `column` of fragment `half`.
TF_DEVICE int dealt_column(int half, int column) { return column / 2 * 4 + half * 2 + column % 2; }

// One warp's sums: kTiles x 16 rows, by up to kSlots groups of 16 columns.
template <class T, int kTiles, int kSlots = 4>
class WarpProduct {
 public:
  // The warp takes groups `first`, `first + stride` and so on, of a matrix `width` wide.
  TF_DEVICE WarpProduct(int first, int stride, int width)
      : first_(first), stride_(stride), groups_(padded(width) / kPad) {}

  // Adds rows (.., count) times weights k to k + count of a packed matrix that has `depth` of them.
  // The rows are in shared memory, unless kShared is false.
  template <bool kShared = true>
  TF_DEVICE void add(const T* rows, int row_stride, const void* packed, int depth, int k,
                     int count) {
    if (!owns(0)) return;
    const int steps = count / kStep<T>;
    const int64_t group_size = int64_t(padded(depth) / kStep<T>) * 32;
    const uint4* next =
        static_cast<const uint4*>(packed) + first_ * group_size + k / kStep<T> * 32 + lane();
    uint4 weights[kSlots] = {};
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
      if (owns(slot)) weights[slot] = __ldg(next + slot * stride_ * group_size);
    }
    for (int step = 0; step < steps; ++step) {
      next += 32;
      uint32_t a[kTiles][4];
#pragma unroll
      for (int tile = 0; tile < kTiles; ++tile) {
        load_fragment<kShared>(a[tile], rows + 16 * tile * row_stride + step * kStep<T>,
                               row_stride);
      }
#pragma unroll
      for (int slot = 0; slot < kSlots; ++slot) {
        if (!owns(slot)) break;
        const uint4 b = weights[slot];
        if (step + 1 < steps) weights[slot] = __ldg(next + slot * stride_ * group_size);
#pragma unroll
        for (int tile = 0; tile < kTiles; ++tile) {
          multiply(sums_[tile][slot][0], a[tile], b.x, b.y);
          multiply(sums_[tile][slot][1], a[tile], b.z, b.w);
        }
      }
    }
  }

  // Calls epilogue(row, column, upper, lower) with this thread's sums: four columns of `row`, and
  // the same of row + 8.
  template <class Epilogue>
  TF_DEVICE void finish(Epilogue epilogue) const {
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
      if (!owns(slot)) break;
#pragma unroll
      for (int tile = 0; tile < kTiles; ++tile) {
        const auto& s = sums_[tile][slot];
        epilogue(16 * tile + lane() / 4, (first_ + slot * stride_) * kPad + lane() % 4 * 4,
                 float4{s[0][0], s[0][1], s[1][0], s[1][1]},
                 float4{s[0][2], s[0][3], s[1][2], s[1][3]});
      }
    }
  }

 private:
  TF_DEVICE bool owns(int slot) const { return first_ + slot * stride_ < groups_; }

  template <bool kShared>
  static TF_DEVICE void load_fragment(uint32_t (&a)[4], const T* corner, int stride) {
    if constexpr (kShared) {
      load_matrices(a, corner + lane() % 16 * stride + lane() / 16 * (kStep<T> / 2));
    } else {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const T* row = corner + (lane() / 4 + i % 2 * 8) * stride;
        a[i] = reinterpret_cast<const uint32_t*>(row)[lane() % 4 + i / 2 * 4];
      }
    }
  }

  static TF_DEVICE uint32_t high(uint32_t word) { return to_tf32(__uint_as_float(word)); }

  static TF_DEVICE uint32_t low(uint32_t word) {
    return to_tf32(__uint_as_float(word) - __uint_as_float(high(word)));
  }

  static TF_DEVICE void multiply(float (&sums)[4], const uint32_t (&a)[4], uint32_t b0,
                                 uint32_t b1) {
    if constexpr (sizeof(T) == 2) {
      mma(T{}, sums, a, b0, b1);
    } else {
      const uint32_t a_high[4] = {high(a[0]), high(a[1]), high(a[2]), high(a[3])};
      const uint32_t a_low[4] = {low(a[0]), low(a[1]), low(a[2]), low(a[3])};
      float part[4] = {};
      mma(T{}, part, a_low, high(b0), high(b1));
      mma(T{}, part, a_high, low(b0), low(b1));
      mma(T{}, part, a_high, high(b0), high(b1));
#pragma unroll
      for (int i = 0; i < 4; ++i) sums[i] += part[i];
    }
  }

  const int first_, stride_, groups_;
  float sums_[kTiles][kSlots][2][4] = {};
};

// The columns that a block's warps cover at once when they all work on the same rows.
constexpr int kPass = kWarps * 4 * kPad;

// Starts to copy `count` columns of kRows rows to shared memory, as zeros from row `rows` and from
// column `columns` on. Rows, `count` and `columns` must be multiples of 16 bytes.
template <int kRows, class T>
TF_DEVICE void copy_rows_async(T* target, int target_stride, const T* source, int64_t source_stride,
                               int rows, int columns, int count) {
  const int pieces = count / kSkew<T>;
  for (int i = threadIdx.x; i < kRows * pieces; i += kThreads) {
    const int row = i / pieces, column = i % pieces * kSkew<T>;
    const bool valid = row < rows && column < columns;
    copy_async(target + row * target_stride + column,
               source + (valid ? row * source_stride + column : 0), valid);
  }
}

}  // namespace topofast::cuda
