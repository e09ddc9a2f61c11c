// Rows of a sparse product, for the convolution, for pooling and for the solve.
#pragma once

#include "cheb_conv/cheb_conv.h"
#include "common/simd.h"

namespace topofast::TF_BACKEND {

// Calls body(r, x, begin, end) for rows `first + r` of a batch, with the item of the batch that
// the row reads and the range of its entries.
template <class Body>
TF_INLINE void for_each_row(const SparseProduct& product, int64_t first, int rows, Body body) {
  const Csr matrix = product.matrix;
  const int64_t item_size = int64_t(matrix.width) * product.channels;
  const float* x = product.x + first / matrix.rows * item_size;
  for (int r = 0, vertex = first % matrix.rows; r < rows; ++r) {
    body(r, x, matrix.starts[vertex], matrix.starts[vertex + 1]);
    if (++vertex == matrix.rows) vertex = 0, x += item_size;
  }
}

// Most vertices of any triangle mesh have six neighbours, and need no loop.
template <int kUsual = 6, class Body>
TF_INLINE void for_each_entry(int64_t begin, int64_t end, Body body) {
  if (end - begin == kUsual) {
    TF_UNROLL
    for (int i = 0; i < kUsual; ++i) body(begin + i);
  } else {
    for (int64_t entry = begin; entry < end; ++entry) body(entry);
  }
}

// kVectors vectors of channels from `channel` on; with kPartial, one that may run past the last.
template <int kVectors, bool kPartial>
void gather_channels(const SparseProduct& product_, int64_t first, int rows, int channel,
                     float* target) {
  const SparseProduct product = product_;
  const int64_t channels = product.channels;
  const int lanes = kPartial ? channels - channel : kLanes;
  for_each_row(product, first, rows, [&](int r, const float* x, int begin, int end) TF_LAMBDA {
    Vec sums[kVectors] = {};
    for_each_entry(begin, end, [&](int64_t entry) TF_LAMBDA {
      const float* neighbour = x + product.matrix.columns[entry] * channels + channel;
      TF_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        sums[v] += product.matrix.values[entry] * load(neighbour + v * kLanes, lanes);
      }
    });
    TF_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      const int64_t at = r * channels + channel + v * kLanes;
      sums[v] *= product.scale;
      if (product.minus) sums[v] -= load(product.minus + first * channels + at, lanes);
      store(target + at, sums[v], lanes);
    }
  });
}

// Up to four channels fill a narrow vector, whose loads seldom straddle two cache lines.
template <int kChannels>
void gather_narrow(const SparseProduct& product_, int64_t first, int rows, float* target) {
  const SparseProduct product = product_;
  for_each_row(product, first, rows, [&](int r, const float* x, int begin, int end) TF_LAMBDA {
    Quad sum{};
    for_each_entry<7>(begin, end, [&](int64_t entry) TF_LAMBDA {  // Mostly rows of a Laplacian.
      const float* neighbour = x + int64_t(product.matrix.columns[entry]) * kChannels;
      sum += product.matrix.values[entry] * load_quad<kChannels>(neighbour);
    });
    sum *= product.scale;
    if (product.minus) sum -= load_quad<kChannels>(product.minus + (first + r) * kChannels);
    store_quad<kChannels>(target + r * kChannels, sum);
  });
}

// Writes rows `first` to `first + rows` of the product to `target`, whatever product.y is.
inline void gather(const SparseProduct& product, int64_t first, int rows, float* target) {
  switch (product.channels) {
    case 1:
      return gather_narrow<1>(product, first, rows, target);
    case 2:
      return gather_narrow<2>(product, first, rows, target);
    case 3:
      return gather_narrow<3>(product, first, rows, target);
    case 4:
      return gather_narrow<4>(product, first, rows, target);
  }
  int channel = 0;
  const auto take = [&](auto vectors) {
    for (; channel + vectors * kLanes <= product.channels; channel += vectors * kLanes) {
      gather_channels<vectors, false>(product, first, rows, channel, target);
    }
  };
  take(std::integral_constant<int, 8>());
  take(std::integral_constant<int, 4>());
  take(std::integral_constant<int, 2>());
  take(std::integral_constant<int, 1>());
  if (channel < product.channels) gather_channels<1, true>(product, first, rows, channel, target);
}

// About what `gather` takes for a row of a mesh.
inline double gather_cycles(int channels) { return 12 + 6.0 * channels / kLanes; }

}  // namespace topofast::TF_BACKEND
