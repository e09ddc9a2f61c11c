// cheb_conv on a CPU. A thread gathers the last term for a tile of vertices, and multiplies it,
// still in the cache, together with the earlier terms, which are read where they lie.
#include "common/gather_cpu.h"
#include "common/kernels.h"
#include "common/product_cpu.h"
#include "common/threads.h"

namespace topofast::TF_BACKEND {

void sparse_product(const Context& context, const SparseProduct& call) {
  const int64_t rows = call.batch * call.matrix.rows;
  const int threads = threads_for(context, rows * gather_cycles(call.channels));
  for_each_run(threads, rows, 128, [&](int, int64_t first, int count) {
    gather(call, first, count, call.y + first * call.channels);
  });
}

void cheb_product(const Context& context, const ChebConv& call, const void* packed_terms) {
  const int in = call.in, out = call.out, last = call.terms - 1;
  const int64_t term_size = int64_t(padded(in)) * padded(out);
  const int threads = threads_for(context, double(call.rows()) * call.terms * term_size / kLanes);
  const int tile = tile_rows(4 * (int64_t(in) * call.terms + out), call.rows(), threads);
  const int64_t scratch_size = int64_t(tile) * padded(in);
  float* const scratch =
      last && !call.keep_last ? context.allocate<float>(threads * scratch_size) : nullptr;

  for_each_run(threads, call.rows(), tile, [&](int thread, int64_t first, int rows) {
    float* gathered = nullptr;
    if (last) {
      const SparseProduct recurrence = call.recurrence(last);
      gathered = scratch ? scratch + thread * scratch_size : recurrence.y + first * in;
      gather(recurrence, first, rows, gathered);
    }
    const float* const bias = call.bias;
    const float* const shortcut = call.shortcut ? call.shortcut + first * out : nullptr;
    multiply<float>(
        rows, out, call.terms,
        [=](int k) TF_LAMBDA {
          return Factor<float>{k && k == last ? gathered : call.term(k) + first * in, in,
                               static_cast<const float*>(packed_terms) + k * term_size, in};
        },
        [=, y = call.y + first * out, slope = call.slope](int r, int c, Vec v) TF_LAMBDA {
          const int64_t at = int64_t(r) * out + c;
          if (bias) v += load(bias + c, out - c);
          if (shortcut) v += load(shortcut + at, out - c);
          store(y + at, leaky(v, v, slope), out - c);
        });
  });
}

}  // namespace topofast::TF_BACKEND
