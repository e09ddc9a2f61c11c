// A backend is a table of kernels. The CPU sources are compiled once for each instruction set and
// the CUDA sources once, each time inside the namespace TF_BACKEND.
#pragma once

#include "cheb_conv/cheb_conv.h"
#include "common/gram.h"
#include "common/pack.h"
#include "laplacian/laplacian.h"
#include "pixel_mlp/pixel_mlp.h"

namespace topofast {

struct Kernels {
  const char* name;
  bool bfloat16, float16;  // Which half precisions its products have.
  void (*pack)(const Context&, Precision, const Pack*, int);
  void (*mlp_forward)(const Context&, const MlpForward&, const PackedLayers&);
  void (*mlp_backward)(const Context&, const MlpBackward&, const PackedLayers&);
  void (*sample_backward)(const Context&, const MlpBackward&);
  void (*sparse_product)(const Context&, const SparseProduct&);
  void (*cheb_product)(const Context&, const ChebConv&, const void*);
  void (*laplacian)(const Context&, const Laplacian&);
  void (*solve_step)(const Context&, const SolveStep&);
  void (*gram)(const Context&, const Gram&);  // Null on a GPU.
};

#ifdef TF_BACKEND
namespace TF_BACKEND {
void pack(const Context&, Precision, const Pack* jobs, int count);
void mlp_forward(const Context&, const MlpForward&, const PackedLayers&);
void mlp_backward(const Context&, const MlpBackward&, const PackedLayers&);
void sample_backward(const Context&, const MlpBackward&);
void sparse_product(const Context&, const SparseProduct&);
void cheb_product(const Context&, const ChebConv&, const void* packed_terms);
void laplacian(const Context&, const Laplacian&);
void solve_step(const Context&, const SolveStep&);
void gram(const Context&, const Gram&);
extern const Kernels kKernels;
}  // namespace TF_BACKEND
#endif

}  // namespace topofast
