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

TF_INLINE int64_t quads_in(const Laplacian& call) {
  return call.rows() * ceil_div(call.channels, 4);
}

// Writes finish(degree, (D - A) x) to y, for this thread's four channels of one vertex.
template <class Finish>
TF_DEVICE void differences(const Laplacian& call, const float* x, float* y, Finish finish) {
  if (thread_in_grid() >= quads_in(call)) return;
  const int64_t channels = call.channels, quads = ceil_div(channels, 4),
                row = thread_in_grid() / quads;
  const int channel = thread_in_grid() % quads * 4, count = channels - channel,
            vertex = row % call.neighbours.rows;
  const int begin = call.neighbours.starts[vertex], end = call.neighbours.starts[vertex + 1];
  x += (row - vertex) * channels + channel;
  float4 sum = axpy(end - begin, load(x + vertex * channels, count), {});
#pragma unroll 2
  for (int entry = begin; entry < end; ++entry) {
    sum = axpy(-1, load(x + call.neighbours.columns[entry] * channels, count), sum);
  }
  store(y + row * channels + channel, finish(end - begin, sum), count);
}

__global__ void __launch_bounds__(kThreads)
    energy_kernel(const Laplacian call, float* scaled, float* energies) {
  float energy = 0;
  differences(call, call.offsets, scaled, [&](int degree, float4 v) {
    const float share = 1.0f / greater(degree, 1);
    v = axpy(share, v, {});
    energy = dot(v, v);
    return axpy(share, v, {});
  });
  energy = sum_over_block(energy);
  if (threadIdx.x == 0) energies[blockIdx.x] = energy;
}

__global__ void __launch_bounds__(kThreads)
    gradient_kernel(const Laplacian call, const float* scaled, const float* energies) {
  const float share = 1.0f / call.rows();
  differences(call, scaled, call.gradient, [&](int, float4 v) { return axpy(2 * share, v, {}); });
  if (blockIdx.x) return;
  float sum = 0;
  for (unsigned block = threadIdx.x; block < gridDim.x; block += kThreads) sum += energies[block];
  sum = sum_over_block(sum);
  if (threadIdx.x == 0) *call.energy = sum * share;
}

__global__ void __launch_bounds__(kThreads) solve_kernel(const SolveStep step) {
  if (thread_in_grid() >= step.pull.matrix.rows) return;
  const float4 sum = gather(step.pull, thread_in_grid(), 0);
  const float pulled[3] = {sum.x, sum.y, sum.z};
  step.momentum == 0 ? step.update<true>(thread_in_grid(), pulled)
                     : step.update<false>(thread_in_grid(), pulled);
}

}  // namespace

void solve_step(const Context& context, const SolveStep& step) {
  launch(context, solve_kernel, ceil_div(step.pull.matrix.rows, kThreads), kThreads, 0, step);
}

void laplacian(const Context& context, const Laplacian& call) {
  const int64_t size = call.rows() * call.channels, blocks = ceil_div(quads_in(call), kThreads);
  float* const scaled = context.allocate<float>(size + blocks);
  constexpr int kShared = kWarps * sizeof(float);
  launch(context, energy_kernel, blocks, kThreads, kShared, call, scaled, scaled + size);
  launch(context, gradient_kernel, blocks, kThreads, kShared, call, scaled, scaled + size);
}

}  // namespace topofast::cuda
