// Packs weights into the panels of product_cpu.h, a square of vectors at a time.
#include "common/kernels.h"
#include "common/product_cpu.h"
#include "common/threads.h"

namespace topofast::TF_BACKEND {
namespace {

template <class T>
void pack_columns(const Pack& job, int column) {
  float* target = static_cast<float*>(job.target);
  if (job.k == 0) {
    store(target + column, load(job.source + column * job.n_stride, job.n - column, job.n_stride));
    return;
  }
  const int first = column / kPanel * kPanel, width = lesser(kPanel, padded(job.n) - first);
  target += panel_start<T>(job.k, first) + (column - first);
  for (int k = 0; k < job.k; k += kLanes) {
    const float* corner = job.source + k * job.k_stride + column * job.n_stride;
    Vec square[kLanes];
    if (job.k_stride == 1) {
      TF_UNROLL
      for (int i = 0; i < kLanes; ++i) {
        square[i] = load(corner + i * job.n_stride, column + i < job.n ? job.k - k : 0);
      }
      transpose(square);
    } else {
      TF_UNROLL
      for (int i = 0; i < kLanes; ++i) {
        const int count = k + i < job.k ? job.n - column : 0;
        square[i] = load(corner + i * job.k_stride, count, job.n_stride);
      }
    }
    TF_UNROLL
    for (int i = 0; i < kLanes; i += kPerWord<T>, target += width) {
#ifdef __AVX512BF16__
      if constexpr (kPerWord<T> == 2) square[i] = pair_up(square[i], square[i + 1]);
#endif
      store(target, square[i]);
    }
  }
}

}  // namespace

void pack(const Context& context, Precision precision, const Pack* jobs, int count) {
  double elements = 0;
  for (int i = 0; i < count; ++i) elements += double(jobs[i].k) * jobs[i].n;
  const int threads = threads_for(context, elements / 4);
  with_element(precision, [&](auto element) {
    for_each_task(threads, threads, [&](int, int64_t share) {
      for (const Pack* job = jobs; job < jobs + count; ++job) {
        const int vectors = padded(job->n) / kLanes;
        for (int v = vectors * share / threads; v < vectors * (share + 1) / threads; ++v) {
          pack_columns<decltype(element)>(*job, v * kLanes);
        }
      }
    });
  });
}

}  // namespace topofast::TF_BACKEND
