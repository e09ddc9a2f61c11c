// The gradient of a weight matrix: the sum over rows of outer products.
//
// Only the CPU has a kernel for it, since torch's own product runs at a third of the peak on some
// processors. On a GPU the wrapper calls cuBLAS through torch.
#pragma once

#include "common/context.h"

namespace topofast {

// sum += a' b
struct Gram {
  const float* a;  // (rows, m)
  const float* b;  // (rows, n)
  float* sum;      // (m, n)
  int64_t a_stride, b_stride, sum_stride;
  int64_t rows;
  int m, n;
};

}  // namespace topofast
