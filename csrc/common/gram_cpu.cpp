// sum += a' b, for tall a and b.
//
// Threads split b's panels where there are enough, and otherwise the rows, each summing into a
// matrix of its own. The split depends only on the thread count, so results repeat bit for bit.
#include "common/gram_cpu.h"

#include "common/kernels.h"

namespace topofast::TF_BACKEND {
namespace {

void copy_rows(const float* source, int64_t source_stride, int rows, int width, float* target,
               int target_stride) {
  for (int r = 0; r < rows; ++r, source += source_stride, target += target_stride) {
    for (int c = 0; c < lesser(padded(width), target_stride); c += kLanes) {
      store(target + c, load(source + c, width - c));
    }
  }
}

}  // namespace

void gram_serial(const Gram& part, float* scratch) {
  for (int64_t first = 0; first < part.rows; first += kGramDepth) {
    Factor<float> factor{part.a + first * part.a_stride, part.a_stride, nullptr,
                         int(lesser<int64_t>(kGramDepth, part.rows - first))};
    if (part.a_stride >= 128) {
      float* const copy = scratch + kGramDepth * kPanel;
      copy_rows(factor.rows, factor.stride, factor.k, part.m, copy, skewed(part.m));
      factor.rows = copy, factor.stride = skewed(part.m);
    }
    for (int column = 0; column < part.n; column += kPanel) {
      const int width = lesser(kPanel, part.n - column), stride = lesser(kPanel, padded(width));
      const float* const b = part.b + first * part.b_stride + column;
      const bool is_a_panel = part.b_stride == stride && width == stride;
      if (!is_a_panel) copy_rows(b, part.b_stride, factor.k, width, scratch, stride);
      factor.packed = is_a_panel ? b : scratch;
      // The next panel of b is fetched while the FMAs run, a line for each vector of sums.
      const bool wraps = column + kPanel >= part.n;
      const float* const next = wraps ? b - column + kGramDepth * part.b_stride : b + kPanel;
      multiply_panel<float, true, kPanel / kLanes>(
          part.m, 0, stride / kLanes, 1, [=](int) TF_LAMBDA { return factor; },
          [=, sum = part.sum + column, step = part.sum_stride, b_stride = part.b_stride](
              int r, int c, Vec v) TF_LAMBDA {
            if (r < kGramDepth) __builtin_prefetch(next + r * b_stride + c, 0, 2);
            __builtin_prefetch(sum + (r + kStrip / 2) * step + c, 1);
            store(sum + r * step + c, load(sum + r * step + c, width - c) + v, width - c);
          });
    }
  }
}

void add_parts(const Context& context, const float* parts, int count, int64_t m, int n, float* sum,
               int64_t sum_stride) {
  if (count == 0) return;
  for_each_task(threads_for(context, count * m * n / 4), m, [&](int, int64_t r) {
    for (int part = 0; part < count; ++part) {
      for (int c = 0; c < n; ++c) sum[r * sum_stride + c] += parts[(part * m + r) * n + c];
    }
  });
}

void gram(const Context& context, const Gram& call) {
  const int threads = threads_for(context, double(call.rows) * call.m * padded(call.n) / kLanes);
  const int panels = ceil_div(call.n, kPanel);
  int bands = threads;  // Of panels. Every band copies all of a, so it should have several.
  while (bands > 1 && (threads % bands || panels < 4 * bands)) --bands;
  const int slices = threads / bands;

  const int64_t scratch_size = gram_scratch(call.m);
  const int64_t sum_size = int64_t(call.m) * call.n;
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
    if (slice) part.sum = sums + (slice - 1) * sum_size, part.sum_stride = call.n;
    part.sum += left;
    for (int r = 0; slice && r < call.m; ++r) {
      __builtin_memset(part.sum + r * part.sum_stride, 0, part.n * sizeof(float));
    }
    gram_serial(part, scratch + thread * scratch_size);
  });

  add_parts(context, sums, slices - 1, call.m, call.n, call.sum, call.sum_stride);
}

}  // namespace topofast::TF_BACKEND
