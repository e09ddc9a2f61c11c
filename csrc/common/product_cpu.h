// The matrix product that all CPU kernels share: a tile of rows times packed weights.
//
// Lanes run along the output's columns, and the rows' elements are broadcast. Rows can then be
// read where they lie, whether sampled, gathered or the layer before's. The weights stream past in
// panels as wide as the register block: 6 x 64 with AVX-512, which takes 10 loads for 24 FMAs. The
// sums stay in registers through all factors, and leave only through the caller's epilogue.
#pragma once

#include "common/simd.h"

namespace topofast::TF_BACKEND {

constexpr int kPanel = kLanes * kRegisters / 8;  // Columns in a panel; the last may have fewer.
constexpr int kStrip = 12;                       // A tile runs fastest at a multiple of these rows.
constexpr int kMaxRows = 8 * kStrip;

// One of the products that are summed: rows (any, k) times a packed (k, n) matrix.
template <class T>
struct Factor {
  const T* rows;
  int64_t stride;
  const void* packed;
  int k;
};

template <class T>
constexpr int kPerWord = 4 / sizeof(T);

// Where a panel begins in a packed matrix, in words. Within it they lie [k][column].
template <class T>
TF_INLINE int64_t panel_start(int k, int column) {
  return int64_t(column) * (padded(k) / kPerWord<T>);
}

template <class T, bool kTransposed, int kRows, int kVectors, class Factors, class Epilogue>
TF_INLINE void multiply_block(int row, int column, int count, const Factors& factors,
                              const Epilogue& epilogue) {
  Vec sums[kRows][kVectors] = {};
  for (int f = 0; f < count; ++f) {
    const Factor<T> factor = factors(f);
    const int64_t row_step = kTransposed ? 1 : factor.stride;
    const T* a = factor.rows + row * row_step;
    const float* b = static_cast<const float*>(factor.packed) + panel_start<T>(factor.k, column);
    _Pragma("GCC unroll 2") for (int k = 0; k < factor.k; k += kPerWord<T>) {
      Vec weights[kVectors];
      TF_UNROLL
      for (int v = 0; v < kVectors; ++v) weights[v] = load(b + v * kLanes);
      TF_UNROLL
      for (int r = 0; r < kRows; ++r) {
        int32_t word;
        __builtin_memcpy(&word, a + r * row_step, sizeof word);
        TF_UNROLL
        for (int v = 0; v < kVectors; ++v) {
          sums[r][v] = multiply_add(T{}, Vec(word - Ints{}), weights[v], sums[r][v]);
        }
      }
      a += kTransposed ? factor.stride : kPerWord<T>;
      b += kVectors * kLanes;
    }
  }
  TF_UNROLL
  for (int r = 0; r < kRows; ++r) {
    TF_UNROLL
    for (int v = 0; v < kVectors; ++v) epilogue(row + r, column + v * kLanes, sums[r][v]);
  }
}

// One panel, of at most kVectors. With kTransposed, a factor's rows lie as (k, any).
// The functors are copied, so that the compiler knows that no store can change what they hold.
template <class T, bool kTransposed, int kVectors, class Factors, class Epilogue>
__attribute__((noinline)) void multiply_panel(int rows, int column, int vectors, int count,
                                              const Factors& factors_, const Epilogue& epilogue_) {
  if constexpr (kVectors > kPad / kLanes) {
    if (vectors < kVectors) {
      return multiply_panel<T, kTransposed, kVectors - 1>(rows, column, vectors, count, factors_,
                                                          epilogue_);
    }
  }
  const Factors factors = factors_;
  const Epilogue epilogue = epilogue_;
  // A narrow panel takes more rows, to have enough sums in flight to hide the FMA's latency.
  // Transposed, the rows are channels, which come in eights.
  constexpr bool kEights = kVectors == 1 || (kTransposed && 9 * kVectors < kRegisters);
  constexpr int kRows = kEights ? 8 : 16 * kVectors <= kRegisters ? kStrip : kStrip / 2;
  int row = 0;
  for (; row + kRows <= rows; row += kRows) {
    multiply_block<T, kTransposed, kRows, kVectors>(row, column, count, factors, epilogue);
  }
  for (; row + 4 <= rows; row += 4) {
    multiply_block<T, kTransposed, 4, kVectors>(row, column, count, factors, epilogue);
  }
  for (; row < rows; ++row) {
    multiply_block<T, kTransposed, 1, kVectors>(row, column, count, factors, epilogue);
  }
}

// Calls epilogue(row, column, vector) with the sum of factors(0) to factors(count - 1), for all
// rows in rising order and padded(width) columns.
template <class T, class Factors, class Epilogue>
void multiply(int rows, int width, int count, const Factors& factors, const Epilogue& epilogue) {
  for (int column = 0; column < padded(width); column += kPanel) {
    const int vectors = (padded(width) - column) / kLanes;
    multiply_panel<T, false, kPanel / kLanes>(rows, column, vectors, count, factors, epilogue);
  }
}

// As many rows as keep `row_bytes` each in the second-level cache, beside a panel of weights, and
// still leave a tile for every thread.
inline int tile_rows(int64_t row_bytes, int64_t rows, int threads) {
  const int64_t fitting = lesser<int64_t>((448 << 10) / (row_bytes * kStrip), kMaxRows / kStrip);
  return kStrip * int(greater<int64_t>(lesser(fitting, ceil_div(rows, kStrip * threads)), 1));
}

}  // namespace topofast::TF_BACKEND
