// Weights, rearranged so that a product reads them in one straight pass.
//
// They are packed anew in every call, which costs as much as a few dozen rows of the product. No
// cache can then go stale when an optimiser, or anything else, changes them.
#pragma once

#include "common/context.h"

namespace topofast {

// Packs B[k][n] = source[k * k_stride + n * n_stride] into padded(k) * padded(n) elements, in an
// order of the backend's own. With k = 0, copies the vector B[0] to padded(n) floats instead.
struct Pack {
  const float* source;
  int k, n;
  int64_t k_stride, n_stride;
  void* target;
};

// Finds room for all the jobs, sets their targets, and runs them.
void pack_all(const Context& context, Precision precision, Pack* jobs, int count);

}  // namespace topofast
