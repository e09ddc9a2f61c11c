// cheb_conv: y = leaky_relu(sum_k T_k W_k + bias + shortcut), where T_0 = x, T_1 = L x and
// T_k = 2 L T_(k-1) - T_(k-2). topofast/reference/cheb_conv.py is the specification.
//
// The last term is gathered straight into the product's tile. With the paper's two terms, nothing
// but x and y then touches memory. Backward is the same call with L and each W_k transposed, so it
// gathers too and needs no atomics.
#pragma once

#include "common/context.h"

namespace topofast {

// y = scale * matrix x - minus, for each item of a batch. Pooling and unpooling are this too.
struct SparseProduct {
  Csr matrix;
  const float* x;      // (batch, matrix.width, channels)
  const float* minus;  // Like y, or null.
  float* y;            // (batch, matrix.rows, channels)
  int64_t batch;
  int channels;
  float scale;
};

struct ChebConv {
  Csr laplacian;
  const float* x;       // (batch, vertices, in)
  const float* weight;  // (terms, in, out), with the strides below
  int64_t term_stride, in_stride, out_stride;
  const float* bias;      // (out), or null
  const float* shortcut;  // Like y, or null.
  float* y;               // (batch, vertices, out)

  // T_1 and on, each like x. The last is written only with `keep_last`.
  float* later_terms;
  bool keep_last;

  // Backward, on backends with a gram kernel: grad_weight[k] += forward_x' T_k, while each tile of
  // T_k is at hand. The others keep the last term, for a library product.
  const float* forward_x;  // Like y, or null.
  float* grad_weight;      // (terms, out, in)

  int64_t batch;
  int terms, in, out;
  float slope;

  TF_INLINE int64_t rows() const { return batch * laplacian.rows; }

  TF_INLINE const float* term(int k) const { return k ? later_terms + (k - 1) * rows() * in : x; }

  // How term k > 0 follows from those before it.
  TF_INLINE SparseProduct recurrence(int k) const {
    float* target = k + 1 < terms || keep_last ? later_terms + (k - 1) * rows() * in : nullptr;
    return {laplacian, term(k - 1),        k > 1 ? term(k - 2) : nullptr, target, batch,
            in,        k > 1 ? 2.0f : 1.0f};
  }
};

void cheb_conv(const Context& context, const ChebConv& call);
void resample(const Context& context, const SparseProduct& call);

}  // namespace topofast
