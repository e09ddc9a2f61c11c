// laplacian on a CPU. A vertex's channels share one narrow vector, and four meshes of a batch share
// each index. A thread keeps to one run of vertices in both passes, and so in its own cache.
#include "common/gather_cpu.h"
#include "common/kernels.h"
#include "common/threads.h"

namespace topofast::TF_BACKEND {
namespace {

// Calls done(item, degree, (D - A) x) at a vertex of kItems meshes, each `item` floats apart.
template <int kChannels, int kItems, class Done>
TF_INLINE void differences(const Csr& neighbours, int vertex, const float* x, int64_t stride,
                           int64_t item, Done done) {
  const int32_t* column = neighbours.columns + neighbours.starts[vertex];
  const int degree = neighbours.starts[vertex + 1] - neighbours.starts[vertex];
  Quad sums[kItems] = {};
  for_each_entry(0, degree, [&](int64_t entry) TF_LAMBDA {
    TF_UNROLL
    for (int i = 0; i < kItems; ++i)
      sums[i] += load_quad<kChannels>(x + i * item + column[entry] * stride);
  });
  TF_UNROLL
  for (int i = 0; i < kItems; ++i) {
    done(i, degree, float(degree) * load_quad<kChannels>(x + i * item + vertex * stride) - sums[i]);
  }
}

// Channels `channel` on of meshes `first` on, over a range of vertices. Returns their energy.
// With kAll there are no other channels.
template <int kChannels, bool kAll, int kItems, bool kFirstPass>
double sweep(const Laplacian& call, float* scaled, int64_t first, int channel, int begin, int end) {
  const Csr neighbours = call.neighbours;
  const int64_t stride = kAll ? kChannels : call.channels;
  const int64_t item = neighbours.rows * stride, start = first * item + channel;
  const float* const source = (kFirstPass ? call.offsets : scaled) + start;
  float* const target = (kFirstPass ? scaled : call.gradient) + start;
  const float scale = 2.0 / call.rows();
  double energy = 0;
  for (; begin < end; begin += 64) {
    Quad squares{};
    for (int vertex = begin; vertex < lesser(begin + 64, end); ++vertex) {
      differences<kChannels, kItems>(
          neighbours, vertex, source, stride, item, [&](int i, int degree, Quad v) TF_LAMBDA {
            if (kFirstPass) {
              const float share = degree == 6 ? 1.0f / 6 : 1.0f / greater(degree, 1);
              v *= share;
              squares += v * v;
              v *= share;
            } else {
              v *= scale;
            }
            store_quad<kChannels>(target + i * item + vertex * stride, v);
          });
    }
    energy += squares[0] + squares[1] + squares[2] + squares[3];
  }
  return energy;
}

template <int kItems, bool kFirstPass>
double sweep_channels(const Laplacian& call, float* scaled, int64_t first, int begin, int end) {
  switch (call.channels) {
    case 1:
      return sweep<1, true, kItems, kFirstPass>(call, scaled, first, 0, begin, end);
    case 2:
      return sweep<2, true, kItems, kFirstPass>(call, scaled, first, 0, begin, end);
    case 3:
      return sweep<3, true, kItems, kFirstPass>(call, scaled, first, 0, begin, end);
  }
  double energy = 0;
  int c = 0;
  for (; c + 4 <= call.channels; c += 4)
    energy += sweep<4, false, kItems, kFirstPass>(call, scaled, first, c, begin, end);
  for (; c < call.channels; ++c)
    energy += sweep<1, false, kItems, kFirstPass>(call, scaled, first, c, begin, end);
  return energy;
}

template <bool kFirstPass>
double sweep_share(const Laplacian& call, float* scaled, int64_t task, int tasks) {
  const int begin = call.neighbours.rows * task / tasks,
            end = call.neighbours.rows * (task + 1) / tasks;
  // Half of a neighbourhood may lie in another core's cache. Streaming it over first is much faster
  // than missing it vertex by vertex, where it all fits.
  const int64_t size = call.rows() * call.channels;
  for (int64_t i = 0; tasks > 1 && size <= 200'000 && i < size; i += 16) {
    __builtin_prefetch((kFirstPass ? call.offsets : scaled) + i, 0, 2);
  }
  double energy = 0;
  int64_t item = 0;
  for (; item + 4 <= call.batch; item += 4)
    energy += sweep_channels<4, kFirstPass>(call, scaled, item, begin, end);
  for (; item < call.batch; ++item)
    energy += sweep_channels<1, kFirstPass>(call, scaled, item, begin, end);
  return energy;
}

}  // namespace

void laplacian(const Context& context, const Laplacian& call) {
  const int threads = threads_for(context, 6.0 * call.rows() * ceil_div(call.channels, 4));
  double* const energies =
      context.allocate<double>(threads + (call.rows() * call.channels + 1) / 2);
  float* const scaled = reinterpret_cast<float*>(energies + threads);
  for_each_task(threads, threads, [&](int, int64_t task) {
    energies[task] = sweep_share<true>(call, scaled, task, threads);
  });
  for_each_task(threads, threads,
                [&](int, int64_t task) { sweep_share<false>(call, scaled, task, threads); });
  for (int task = 1; task < threads; ++task) energies[0] += energies[task];
  *call.energy = float(energies[0] / call.rows());
}

void solve_step(const Context& context, const SolveStep& shared) {
  constexpr int kRun = 256;
  const int vertices = shared.pull.matrix.rows;
  const int threads = threads_for(context, vertices * 2 * gather_cycles(3));
  for_each_own_run(threads, vertices, kRun, [&](int, int64_t first, int count) {
    const SolveStep step = shared;
    float pulled[3 * kRun];
    gather(step.pull, first, count, pulled);
    if (step.momentum == 0) {
      for (int i = 0; i < count; ++i) step.update<true>(first + i, pulled + 3 * i);
      return;
    }
#pragma GCC ivdep
    for (int i = 0; i < count; ++i) step.update<false>(first + i, pulled + 3 * i);
  });
}

}  // namespace topofast::TF_BACKEND
