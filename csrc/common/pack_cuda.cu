// Packs weights into the fragment order of product.cuh. One launch serves a whole network.
#include "common/kernels.h"
#include "common/product.cuh"

namespace topofast::cuda {
namespace {

constexpr int kJobs = 4 * kMaxLayers;

struct Jobs {
  Pack of[kJobs];
};

TF_DEVICE float element(const Pack& job, int k, int n) {
  return k < greater(job.k, 1) && n < job.n ? job.source[k * job.k_stride + n * job.n_stride] : 0;
}

template <class T>
TF_DEVICE uint32_t word(const Pack& job, int index, int n) {
  if constexpr (sizeof(T) == 4) {
    return __float_as_uint(element(job, index, n));
  } else {
    return pair_up(T{}, element(job, 2 * index, n), element(job, 2 * index + 1, n));
  }
}

template <class T>
__global__ void __launch_bounds__(kThreads) pack_kernel(const __grid_constant__ Jobs jobs) {
  const Pack& job = jobs.of[blockIdx.y];
  const int64_t stride = int64_t(gridDim.x) * kThreads;
  if (job.k == 0) {
    for (int64_t n = thread_in_grid(); n < padded(job.n); n += stride) {
      static_cast<float*>(job.target)[n] = element(job, 0, n);
    }
    return;
  }
  const int steps = padded(job.k) / kStep<T>;
  for (int64_t i = thread_in_grid(); i < int64_t(padded(job.n) / kPad) * steps * 32; i += stride) {
    const int index = i / 32 % steps * 8 + lane() % 4, group = i / 32 / steps * kPad;
    const int first = group + dealt_column(0, lane() / 4),
              second = group + dealt_column(1, lane() / 4);
    static_cast<uint4*>(job.target)[i] = {
        word<T>(job, index, first), word<T>(job, index + 4, first), word<T>(job, index, second),
        word<T>(job, index + 4, second)};
  }
}

}  // namespace

void pack(const Context& context, Precision precision, const Pack* jobs, int count) {
  while (count) {
    Jobs batch{};
    int taken = 0;
    int64_t largest = 0;
    for (; count && taken < kJobs; --count, ++jobs) {
      if (jobs->n) batch.of[taken++] = *jobs;
      largest = greater(largest, int64_t(jobs->k + 1) * jobs->n);
    }
    if (!taken) return;
    with_element(precision, [&](auto element) {
      const dim3 grid(ceil_div(largest, 32 * kThreads), taken);
      launch(context, pack_kernel<decltype(element)>, grid, kThreads, 0, batch);
    });
  }
}

}  // namespace topofast::cuda
