// laplacian: the energy mean |L d|^2 of offsets d, and its gradient 2 L'L d / count, in one call.
// topofast/reference/laplacian.py is the specification.
//
// L is not symmetric, so the second product gathers through the transpose's own rows. Nothing is
// scattered, and the energy is summed in a fixed order: results repeat bit for bit.
#pragma once

#include "common/context.h"

namespace topofast {

struct Laplacian {
  Csr matrix, transpose;
  const float* offsets;  // (batch, vertices, channels), not empty
  float* energy;         // One number.
  float* gradient;       // Like the offsets.
  int64_t batch;
  int channels;

  TF_INLINE int64_t rows() const { return batch * matrix.rows; }
};

}  // namespace topofast
