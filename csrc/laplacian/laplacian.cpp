// The steps of the regularised solve, on every backend. They are only queued: nothing waits.
#include "laplacian/laplacian.h"

#include "common/kernels.h"

namespace topofast {

void solve(const Context& context, const Solve& call) {
  if (call.matrix.width == 0) return;
  float* const bent = context.allocate<float>(3 * (int64_t(call.matrix.rows) + call.matrix.width));
  float* const velocity = bent + 3 * int64_t(call.matrix.rows);
  const double centre = (1.0 + call.lowest) / 2, radius = (1.0 - call.lowest) / 2;
  double ratio = radius / centre, momentum = 0, gain = 1 / centre;
  for (int step = 0; step < call.steps; ++step) {
    resample(context, {call.matrix, call.x, nullptr, bent, 1, 3, 1});
    const SparseProduct pull{call.transpose, bent, nullptr, nullptr, 1, 3, 1};
    context.kernels->solve_step(context, {call, pull, velocity, float(momentum), float(gain)});
    const double next = 1 / (2 * centre / radius - ratio);
    momentum = next * ratio, gain = 2 * next / radius, ratio = next;
  }
}

}  // namespace topofast
