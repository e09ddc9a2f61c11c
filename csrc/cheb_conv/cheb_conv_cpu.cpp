// cheb_conv on a CPU. A thread gathers the last term for a tile of vertices, and multiplies it,
// still in the cache, together with the earlier terms, which are read where they lie.
#include "common/gather_cpu.h"
#include "common/gram_cpu.h"
#include "common/kernels.h"

namespace topofast::TF_BACKEND {
namespace {

// `gathered` has room for the tile's last term, and `grad_weight` is this thread's own sum.
void convolve_tile(const ChebConv& call, const float* packed, int64_t first, int rows,
                   float* gathered, float* grad_weight, float* scratch) {
  const int in = call.in, out = call.out, last = call.terms - 1;
  if (last) {
    const SparseProduct recurrence = call.recurrence(last);
    if (recurrence.y) gathered = recurrence.y + first * in;
    gather(recurrence, first, rows, gathered);
  }
  const auto term = [=](int k)
                        TF_LAMBDA { return k && k == last ? gathered : call.term(k) + first * in; };

  const int64_t term_size = int64_t(padded(in)) * padded(out);
  const auto factors = [=](int k) TF_LAMBDA {
    return Factor<float>{term(k), in, packed + k * term_size, in};
  };
  const float* const bias = call.bias;
  const float* const shortcut = call.shortcut ? call.shortcut + first * out : nullptr;
  const float* const forward_x = call.forward_x ? call.forward_x + first * out : nullptr;
  // What is streamed is fetched while the FMAs run: for this tile's gram, and the next tile.
  const float* const next_x = call.term(greater(last - 1, 0)) + (first + rows) * in;
  multiply<float>(rows, out, call.terms, factors,
                  [=, y = call.y + first * out, slope = call.slope](int r, int c, Vec v) TF_LAMBDA {
                    const int64_t at = int64_t(r) * out + c;
                    if (c < in) __builtin_prefetch(next_x + int64_t(r) * in + c, 0, 2);
                    if (forward_x) __builtin_prefetch(forward_x + at, 0, 2);
                    if (bias) v += load(bias + c, out - c);
                    if (shortcut) v += load(shortcut + at, out - c);
                    store(y + at, leaky(v, v, slope), out - c);
                  });

  for (int k = 0; forward_x && k <= last; ++k) {
    gram_serial(
        {forward_x, term(k), grad_weight + int64_t(k) * out * in, out, in, in, rows, out, in},
        scratch);
  }
}

}  // namespace

void sparse_product(const Context& context, const SparseProduct& call) {
  const int64_t rows = call.batch * call.matrix.rows;
  const int threads = threads_for(context, rows * gather_cycles(call.channels));
  for_each_own_run(threads, rows, 128, [&](int, int64_t first, int count) {
    gather(call, first, count, call.y + first * call.channels);
  });
}

void cheb_product(const Context& context, const ChebConv& call, const void* packed_terms) {
  const int64_t weights = int64_t(call.terms) * call.in * call.out;
  const int threads = threads_for(context, double(call.rows()) * (weights / kLanes + 20));
  const int tile = tile_rows(4 * (int64_t(call.in) * call.terms + call.out), call.rows(), threads);
  const int64_t gathered = int64_t(tile) * padded(call.in);
  const int64_t own = gathered + (call.forward_x ? gram_scratch(call.out) : 0);
  const int others = call.forward_x ? threads - 1 : 0;
  float* const scratch = context.allocate<float>(threads * own + others * weights);
  float* const sums = scratch + threads * own;

  for_each_task(threads, others, [&](int, int64_t other) {
    __builtin_memset(sums + other * weights, 0, weights * sizeof(float));
  });
  // With a fixed share of the tiles for each sum, the weights' gradient repeats bit for bit.
  for_each_own_run(threads, call.rows(), tile, [&](int share, int64_t first, int rows) {
    float* const grad_weight = share && others ? sums + (share - 1) * weights : call.grad_weight;
    convolve_tile(call, static_cast<const float*>(packed_terms), first, rows, scratch + share * own,
                  grad_weight, scratch + share * own + gathered);
  });
  add_parts(context, sums, others, int64_t(call.terms) * call.out, call.in, call.grad_weight,
            call.in);
}

}  // namespace topofast::TF_BACKEND
