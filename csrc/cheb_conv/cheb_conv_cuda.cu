// cheb_conv on a GPU.
//
// A block takes a tile of vertices through the input channels, a chunk at a time. While the stored
// term's rows are on their way to shared memory, its threads gather the last term into a second
// buffer; both then meet the tensor cores. Narrow outputs stack the warps down 128 rows, and wide
// ones spread them across 256 columns.
#include "common/gather.cuh"
#include "common/kernels.h"
#include "common/product.cuh"

namespace topofast::cuda {
namespace {

__global__ void __launch_bounds__(kThreads) sparse_product_kernel(const SparseProduct product) {
  const int quads = ceil_div(product.channels, 4), channel = thread_in_grid() % quads * 4;
  const int64_t row = thread_in_grid() / quads;
  if (row >= product.batch * product.matrix.rows) return;
  store(product.y + row * product.channels + channel, gather(product, row, channel),
        product.channels - channel);
}

template <int kAcross, int kTiles>
struct Tiling {
  static constexpr int kRows = kWarps / kAcross * kTiles * 16;
  static constexpr int kColumns = kAcross * 4 * kPad;
  static constexpr int kChunk = 4096 / kRows;
  static constexpr int kStride = kChunk + kSkew<float>;
};

template <int kAcross, int kTiles>
__global__ void __launch_bounds__(kThreads)
    cheb_kernel(const ChebConv call, const SparseProduct last, const float* packed) {
  using Tile = Tiling<kAcross, kTiles>;
  float* const stored = reinterpret_cast<float*>(shared_memory());
  float* const gathered = stored + Tile::kRows * Tile::kStride;
  const int64_t first = int64_t(blockIdx.x) * Tile::kRows;
  const int rows = lesser<int64_t>(Tile::kRows, call.rows() - first), in = call.in;
  const int64_t term_size = int64_t(padded(in)) * padded(call.out);
  const int top = warp() / kAcross * kTiles * 16;
  WarpProduct<float, kTiles> product(blockIdx.y * Tile::kColumns / kPad + warp() % kAcross, kAcross,
                                     call.out);

  for (int k = 0; k < in; k += Tile::kChunk) {
    const int count = lesser(Tile::kChunk, padded(in) - k);
    const auto fill = [&](float* buffer, auto quad_at) {
      for (int i = threadIdx.x; i < Tile::kRows * count / 4; i += kThreads) {
        const int row = i / (count / 4), column = i % (count / 4) * 4;
        const bool valid = row < rows && k + column < in;
        store(buffer + row * Tile::kStride + column,
              valid ? quad_at(first + row, k + column) : float4{});
      }
    };
    for (int term = 0; term < greater(call.terms - 1, 1); ++term) {
      const float* const source = call.term(term);
      if (in % 4 == 0) {
        copy_rows_async<Tile::kRows>(stored, Tile::kStride, source + first * in + k, in, rows,
                                     in - k, count);
      } else {
        fill(stored, [&](int64_t row, int c) { return load(source + row * in + c, in - c); });
      }
      commit_copies();
      const bool with_last = term + 2 == call.terms;
      if (with_last) {
        fill(gathered, [&](int64_t row, int c) {
          const float4 sum = gather(last, row, c);
          if (last.y && blockIdx.y == 0) store(last.y + row * in + c, sum, in - c);
          return sum;
        });
      }
      wait_for_copies<0>();
      __syncthreads();
      for (int i = 0; i <= with_last; ++i) {
        product.add((i ? gathered : stored) + top * Tile::kStride, Tile::kStride,
                    packed + (term + i) * term_size, in, k, count);
      }
      __syncthreads();
    }
  }

  const auto write = [&](int row, int column, float4 sum) {
    if (row >= rows) return;
    const int count = call.out - column;
    const int64_t at = (first + row) * call.out + column;
    if (call.bias) sum = add(sum, load(call.bias + column, count));
    if (call.shortcut) sum = add(sum, load(call.shortcut + at, count));
    store(call.y + at, leaky(sum, sum, call.slope), count);
  };
  product.finish([&](int row, int column, float4 upper, float4 lower) {
    write(top + row, column, upper);
    write(top + row + 8, column, lower);
  });
}

template <int kAcross, int kTiles>
void launch_cheb(const Context& context, const ChebConv& call, const void* packed) {
  using Tile = Tiling<kAcross, kTiles>;
  const dim3 grid(ceil_div(call.rows(), Tile::kRows), ceil_div(call.out, Tile::kColumns));
  const SparseProduct last = call.terms > 1 ? call.recurrence(call.terms - 1) : SparseProduct{};
  launch(context, cheb_kernel<kAcross, kTiles>, grid, kThreads,
         2 * Tile::kRows * Tile::kStride * sizeof(float), call, last,
         static_cast<const float*>(packed));
}

}  // namespace

void sparse_product(const Context& context, const SparseProduct& call) {
  const int64_t quads = call.batch * call.matrix.rows * ceil_div(call.channels, 4);
  launch(context, sparse_product_kernel, ceil_div(quads, kThreads), kThreads, 0, call);
}

void cheb_product(const Context& context, const ChebConv& call, const void* packed_terms) {
  (call.out <= 64 ? launch_cheb<1, 1> : launch_cheb<4, 2>)(context, call, packed_terms);
}

}  // namespace topofast::cuda
