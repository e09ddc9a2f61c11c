// sum += a' b, for tall a and b.
//
// Threads split b's panels where there are enough, and otherwise the rows, each summing into a
// matrix of its own. The split depends only on the thread count, so results repeat bit for bit.
#include "common/kernels.h"
#include "common/product_cpu.h"
#include "common/threads.h"

namespace topofast::TF_BACKEND {
namespace {

constexpr int kDepth = 128;  // Rows at a time: a panel of b then stays in the first-level cache.

void copy_rows(const float* source, int64_t source_stride, int rows, int width, float* target,
               int target_stride) {
  for (int r = 0; r < rows; ++r, source += source_stride, target += target_stride) {
    for (int c = 0; c < lesser(padded(width), target_stride); c += kLanes)
      store(target + c, load(source + c, width - c));
  }
}

// An odd number of cache lines: at a stride of 4 kB a column would fall into one set of the cache.
int skewed(int width) { return padded(width) | kPad; }

void gram_serial(const Gram& part, float* scratch) {
  float* const panel = scratch;
  float* const a = scratch + kDepth * kPanel;
  const int stride = skewed(part.m);
  for (int64_t first = 0; first < part.rows; first += kDepth) {
    const int depth = int(lesser<int64_t>(kDepth, part.rows - first));
    copy_rows(part.a + first * part.a_stride, part.a_stride, depth, part.m, a, stride);
    for (int column = 0; column < part.n; column += kPanel) {
      const int width = lesser(kPanel, part.n - column);
      const float* b = part.b + first * part.b_stride + column;
      copy_rows(b, part.b_stride, depth, width, panel, lesser(kPanel, padded(width)));
      multiply_panel<float, true, kPanel / kLanes>(
          part.m, 0, padded(width) / kLanes, 1,
          [=](int) TF_LAMBDA { return Factor<float>{a, stride, panel, depth}; },
          [=, sum = part.sum + column, step = part.sum_stride](int r, int c, Vec v) TF_LAMBDA {
            store(sum + r * step + c, load(sum + r * step + c, width - c) + v, width - c);
          });
    }
  }
}

}  // namespace

void gram(const Context& context, const Gram& call) {
  const int threads = threads_for(context, double(call.rows) * call.m * padded(call.n) / kLanes);
  const int panels = ceil_div(call.n, kPanel);
  int bands = threads;  // Of panels. Every band copies all of a, so it should have several.
  while (bands > 1 && (threads % bands || panels < 4 * bands)) --bands;
  const int slices = threads / bands;

  const int64_t scratch_size = kDepth * int64_t(kPanel + skewed(call.m));
  const int64_t sum_size = int64_t(call.m) * padded(call.n);
  float* const scratch = context.allocate<float>(threads * scratch_size + (slices - 1) * sum_size);
  float* const sums = scratch + threads * scratch_size;

  for_each_task(threads, threads, [&](int thread, int64_t task) {
    const int band = task % bands, slice = task / bands;
    const int left = panels * band / bands * kPanel;
    const int64_t top = call.rows * slice / slices;
    Gram part = call;
    part.n = lesser(panels * (band + 1) / bands * kPanel, call.n) - left;
    part.rows = call.rows * (slice + 1) / slices - top;
    part.a += top * call.a_stride;
    part.b += top * call.b_stride + left;
    if (slice) part.sum = sums + (slice - 1) * sum_size, part.sum_stride = padded(call.n);
    part.sum += left;
    for (int r = 0; slice && r < call.m; ++r) {
      __builtin_memset(part.sum + r * part.sum_stride, 0, part.n * sizeof(float));
    }
    gram_serial(part, scratch + thread * scratch_size);
  });

  if (slices == 1) return;
  for_each_task(threads_for(context, slices * sum_size / 4), call.m, [&](int, int64_t r) {
    float* const sum = call.sum + r * call.sum_stride;
    for (int slice = 1; slice < slices; ++slice) {
      const float* other = sums + (slice - 1) * sum_size + r * padded(call.n);
      for (int c = 0; c < call.n; ++c) sum[c] += other[c];
    }
  });
}

}  // namespace topofast::TF_BACKEND
