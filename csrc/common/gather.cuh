// Rows of a sparse product, for the convolution, for pooling and for the solve.
#pragma once

#include "cheb_conv/cheb_conv.h"
#include "common/quad.cuh"

namespace topofast::cuda {

// Four channels of one row of the batch. Neighbouring threads should take neighbouring channels.
TF_DEVICE float4 gather(const SparseProduct& product, int64_t row, int channel) {
  const Csr& matrix = product.matrix;
  const int64_t channels = product.channels, item = row / matrix.rows;
  const int vertex = row - item * matrix.rows, count = product.channels - channel;
  const float* x = product.x + item * matrix.width * channels + channel;
  const int end = matrix.starts[vertex + 1];
  float4 sum{};
#pragma unroll 2
  for (int entry = matrix.starts[vertex]; entry < end; ++entry) {
    sum = axpy(matrix.values[entry], load(x + matrix.columns[entry] * channels, count), sum);
  }
  float4 rest{};
  if (product.minus) rest = axpy(-1, load(product.minus + row * channels + channel, count), rest);
  return axpy(product.scale, sum, rest);
}

}  // namespace topofast::cuda
