// laplacian on a CPU: two gathers, with the energy summed while the first is still in the cache.
#include "common/gather_cpu.h"
#include "common/kernels.h"
#include "common/threads.h"

namespace topofast::TF_BACKEND {

void laplacian(const Context& context, const Laplacian& call) {
  constexpr int kRun = 256;
  const int channels = call.channels;
  const int64_t rows = call.rows(), runs = ceil_div(rows, kRun);
  float* const residual = context.allocate<float>(rows * channels + runs);
  float* const energies = residual + rows * channels;

  const SparseProduct forward{call.matrix, call.offsets, nullptr, residual,
                              call.batch,  channels,     1};
  const int threads = threads_for(context, rows * gather_cycles(channels));
  for_each_run(threads, rows, kRun, [&](int, int64_t first, int count) {
    float* const run = residual + first * channels;
    gather(forward, first, count, run);
    Vec squares{};
    for (int64_t i = 0, size = int64_t(count) * channels; i < size; i += kLanes) {
      const Vec v = load(run + i, int(lesser<int64_t>(size - i, kLanes)));
      squares += v * v;
    }
    energies[first / kRun] = sum_lanes(squares);
  });

  double energy = 0;
  for (int64_t run = 0; run < runs; ++run) energy += energies[run];
  *call.energy = float(energy / rows);
  sparse_product(context, {call.transpose, residual, nullptr, call.gradient, call.batch, channels,
                           float(2.0 / rows)});
}

void solve_step(const Context& context, const SolveStep& shared) {
  constexpr int kRun = 256;
  const int vertices = shared.pull.matrix.rows;
  const int threads = threads_for(context, vertices * 2 * gather_cycles(3));
  for_each_run(threads, vertices, kRun, [&](int, int64_t first, int count) {
    const SolveStep step = shared;
    float pulled[3 * kRun];
    gather(step.pull, first, count, pulled);
#pragma omp simd
    for (int i = 0; i < count; ++i) step.update(first + i, pulled + 3 * i);
  });
}

}  // namespace topofast::TF_BACKEND
