// laplacian on a GPU: two launches, since the second gather needs all of the first. The first
// leaves each block's energy, and one block of the second adds those up.
#include "common/gather.cuh"
#include "common/kernels.h"

namespace topofast::cuda {
namespace {

// Valid in the block's first thread.
TF_DEVICE float sum_over_block(float value) {
  float* const of_warp = reinterpret_cast<float*>(shared_memory());
  value = sum_over_warp(value);
  if (lane() == 0) of_warp[warp()] = value;
  __syncthreads();
  return sum_over_warp(lane() < kWarps ? of_warp[lane()] : 0);
}

__global__ void __launch_bounds__(kThreads)
    residual_kernel(const SparseProduct product, float* energies) {
  const float4 residual = gather_own_quad(product);
  const float energy = sum_over_block(dot(residual, residual));
  if (threadIdx.x == 0) energies[blockIdx.x] = energy;
}

__global__ void __launch_bounds__(kThreads)
    gradient_kernel(const SparseProduct product, const float* energies, float* energy) {
  gather_own_quad(product);
  if (blockIdx.x) return;
  float sum = 0;
  for (unsigned block = threadIdx.x; block < gridDim.x; block += kThreads) sum += energies[block];
  sum = sum_over_block(sum);
  if (threadIdx.x == 0) *energy = sum * product.scale / 2;
}

__global__ void __launch_bounds__(kThreads) solve_kernel(const SolveStep step) {
  if (thread_in_grid() >= step.pull.matrix.rows) return;
  const float4 sum = gather(step.pull, thread_in_grid(), 0);
  const float pulled[3] = {sum.x, sum.y, sum.z};
  step.update(thread_in_grid(), pulled);
}

}  // namespace

void solve_step(const Context& context, const SolveStep& step) {
  launch(context, solve_kernel, ceil_div(step.pull.matrix.rows, kThreads), kThreads, 0, step);
}

void laplacian(const Context& context, const Laplacian& call) {
  const int64_t size = call.rows() * call.channels;
  SparseProduct forward{call.matrix, call.offsets, nullptr, nullptr, call.batch, call.channels, 1};
  const int64_t blocks = ceil_div(quads_in(forward), kThreads);
  forward.y = context.allocate<float>(size + blocks);
  float* const energies = forward.y + size;
  const SparseProduct backward{call.transpose,          forward.y,  nullptr,
                               call.gradient,           call.batch, call.channels,
                               float(2.0 / call.rows())};
  constexpr int kShared = kWarps * sizeof(float);
  launch(context, residual_kernel, blocks, kThreads, kShared, forward, energies);
  launch(context, gradient_kernel, blocks, kThreads, kShared, backward, energies, call.energy);
}

}  // namespace topofast::cuda
