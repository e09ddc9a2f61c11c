// laplacian on a CPU. A vertex's channels share one narrow vector, and four meshes of a batch share
// each index. Both passes run on those before the next are begun, while they are in the cache.
#include "common/gather_cpu.h"
#include "common/kernels.h"
#include "common/threads.h"

namespace topofast::TF_BACKEND {
namespace {

constexpr int kMostItems = 4;

// Calls done(item, degree, (D - A) x) at a vertex of kItems meshes, where x = at(item, vertex).
template <int kItems, class At, class Done>
TF_INLINE void differences(const Csr& neighbours, int vertex, At at, Done done) {
  const int32_t* column = neighbours.columns + neighbours.starts[vertex];
  const int degree = neighbours.starts[vertex + 1] - neighbours.starts[vertex];
  Quad sums[kItems] = {};
  for_each_entry(0, degree, [&](int64_t entry) TF_LAMBDA {
    TF_UNROLL
    for (int i = 0; i < kItems; ++i) sums[i] += at(i, column[entry]);
  });
  TF_UNROLL
  for (int i = 0; i < kItems; ++i) done(i, degree, float(degree) * at(i, vertex) - sums[i]);
}

// What some threads work with: a float4 for each vertex and item, and a sum for each thread.
struct Team {
  int threads;
  float* scaled;
  double* energies;
};

// kChannels channels from `channel` on, of kItems meshes from `first` on. With kAll there are no
// other channels.
template <int kChannels, bool kAll, int kItems>
void both_passes(const Laplacian& call, const Team& team, int64_t first, int channel) {
  // Between the passes a vertex's items lie together, padded so that no load needs a mask.
  constexpr int kPadded = kChannels == 3 ? 4 : kChannels;
  const auto sweep = [&](auto body) {
    for_each_task(team.threads, team.threads, [&](int, int64_t task) {
      const int64_t rows = call.neighbours.rows, stride = kAll ? kChannels : call.channels;
      body(task, int(rows * task / team.threads), int(rows * (task + 1) / team.threads),
           first * rows * stride + channel, rows * stride);
    });
  };

  sweep([&](int64_t task, int begin, int end, int64_t start, int64_t item) {
    const Csr neighbours = call.neighbours;
    const int64_t stride = kAll ? kChannels : call.channels;
    const float* const offsets = call.offsets + start;
    float* const scaled = team.scaled;
    const auto at = [=](int i, int64_t vertex) TF_LAMBDA {
      return load_quad<kChannels>(offsets + i * item + vertex * stride);
    };
    double energy = 0;
    for (; begin < end; begin += 64) {
      Quad squares{};
      for (int64_t vertex = begin; vertex < lesser(begin + 64, end); ++vertex) {
        differences<kItems>(neighbours, vertex, at, [&](int i, int degree, Quad v) TF_LAMBDA {
          const float share = degree == 6 ? 1.0f / 6 : 1.0f / greater(degree, 1);
          v *= share;
          squares += v * v;
          store_quad<kPadded>(scaled + (vertex * kItems + i) * kPadded, v * share);
        });
      }
      energy += squares[0] + squares[1] + squares[2] + squares[3];
    }
    team.energies[task] += energy;
  });

  sweep([&](int64_t, int begin, int end, int64_t start, int64_t item) {
    const Csr neighbours = call.neighbours;
    const int64_t stride = kAll ? kChannels : call.channels;
    const float *const scaled = team.scaled, scale = 2.0 / call.rows();
    float* const gradient = call.gradient + start;
    const auto at = [=](int i, int64_t vertex) TF_LAMBDA {
      return load_quad<kPadded>(scaled + (vertex * kItems + i) * kPadded);
    };
    for (int64_t vertex = begin; vertex < end; ++vertex) {
      differences<kItems>(neighbours, vertex, at, [&](int i, int, Quad v) TF_LAMBDA {
        store_quad<kChannels>(gradient + i * item + vertex * stride, v * scale);
      });
    }
  });
}

template <int kItems>
void all_channels(const Laplacian& call, const Team& team, int64_t first) {
  if (call.channels == 1) return both_passes<1, true, kItems>(call, team, first, 0);
  if (call.channels == 2) return both_passes<2, true, kItems>(call, team, first, 0);
  if (call.channels == 3) return both_passes<3, true, kItems>(call, team, first, 0);
  int c = 0;
  for (; c + 4 <= call.channels; c += 4) both_passes<4, false, kItems>(call, team, first, c);
  for (; c < call.channels; ++c) both_passes<1, false, kItems>(call, team, first, c);
}

}  // namespace

void laplacian(const Context& context, const Laplacian& call) {
  // Threads share out a batch if they can. They share one mesh only if it is too large for one
  // core's cache: each would spend its time fetching the neighbours that the other has written.
  constexpr int kVerticesPerThread = 40'000;
  const int64_t vertices = call.neighbours.rows;
  const int threads = threads_for(context, 6.0 * call.rows() * ceil_div(call.channels, 4));
  const int teams = lesser<int64_t>(threads, call.batch);
  const int members =
      teams > 1 ? 1 : lesser<int64_t>(threads, greater<int64_t>(vertices / kVerticesPerThread, 1));
  const int64_t floats = 4 * vertices * (call.batch < kMostItems ? 1 : kMostItems);
  float* const scaled = context.allocate<float>(teams * floats + 2 * threads);
  double* const energies = reinterpret_cast<double*>(scaled + teams * floats);
  for (int i = 0; i < threads; ++i) energies[i] = 0;
  for_each_task(teams, teams, [&](int, int64_t task) {
    const Team team{members, scaled + task * floats, energies + task};
    int64_t item = call.batch * task / teams;
    const int64_t end = call.batch * (task + 1) / teams;
    for (; item + kMostItems <= end; item += kMostItems) all_channels<kMostItems>(call, team, item);
    for (; item < end; ++item) all_channels<1>(call, team, item);
  });
  for (int i = 1; i < threads; ++i) energies[0] += energies[i];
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
