// pixel_mlp backward on a GPU.
//
// A block takes a tile of points back through every layer. The deltas must reach global memory in
// any case, for the weights' gradient, so each product streams its rows back from L2 through two
// small buffers. Shared memory then sets no limit on widths.
#include "common/kernels.h"
#include "common/product.cuh"
#include "pixel_mlp/footprint.h"

namespace topofast::cuda {
namespace {

template <class T>
struct Tiling {
  static constexpr int kTiles = sizeof(T) == 2 ? 4 : 2, kRows = 16 * kTiles;
  static constexpr int kChunk = 256 / sizeof(T), kStride = kChunk + kSkew<T>;
  static constexpr int kBuffer = kRows * kStride;
};

// Adds this block's rows of a layer's delta times packed weights. Each chunk is copied while the
// one before it is multiplied.
template <class T, class Product>
TF_DEVICE void add_delta(Product& product, const Layer& layer, const void* packed, int64_t first,
                         int rows) {
  using Tile = Tiling<T>;
  T* const buffers = reinterpret_cast<T*>(shared_memory());
  const int width = padded(layer.width);
  const T* const delta = static_cast<const T*>(layer.delta) + first * width;
  const auto buffer = [&](int k) { return buffers + k / Tile::kChunk % 2 * Tile::kBuffer; };
  const auto count = [&](int k) { return lesser(Tile::kChunk, width - k); };
  const auto fetch = [&](int k) {
    if (k < width) {
      copy_rows_async<Tile::kRows>(buffer(k), Tile::kStride, delta + k, width, rows, count(k),
                                   count(k));
    }
    commit_copies();
  };
  fetch(0);
  for (int k = 0; k < width; k += Tile::kChunk) {
    fetch(k + Tile::kChunk);
    wait_for_copies<1>();
    __syncthreads();
    product.add(buffer(k), Tile::kStride, packed, layer.width, k, count(k));
    __syncthreads();
  }
}

template <class T>
__global__ void __launch_bounds__(kThreads, 1)
    backward_kernel(const __grid_constant__ MlpBackward call,
                    const __grid_constant__ PackedLayers packed) {
  using Tile = Tiling<T>;
  const Mlp& mlp = call.mlp;
  const int64_t first = int64_t(blockIdx.x) * Tile::kRows;
  const int rows = lesser<int64_t>(Tile::kRows, call.query.count - first);

  const Layer& last = mlp.layers[mlp.count - 1];
  const int quads = padded(last.width) / 4;
  for (int i = threadIdx.x; i < rows * quads; i += kThreads) {
    const int64_t row = first + i / quads;
    const int column = i % quads * 4;
    store(static_cast<T*>(last.delta) + row * 4 * quads + column,
          load(call.grad_logits + row * last.width + column, last.width - column));
  }

  // Step l > 0 makes the delta of layer l - 1; step 0 makes the gradient of the input.
  for (int l = mlp.count - 1; l >= (call.grad_input ? 0 : 1); --l) {
    __syncthreads();  // The deltas that this block wrote are now its to read.
    const int width = padded(l ? mlp.layers[l].hidden : mlp.channels + 1);
    for (int pass = 0; pass < width; pass += kPass) {
      WarpProduct<T, Tile::kTiles> product(pass / kPad + warp(), kWarps, width);
      for (int from = l; from < (l ? l + 1 : mlp.count); ++from) {
        if (l == 0 && !mlp.layers[from].inputs) continue;
        const void* weights = l ? packed.of[from].hidden : packed.of[from].input;
        add_delta<T>(product, mlp.layers[from], weights, first, rows);
      }
      const auto write = [&](int row, int column, float4 sum) {
        if (row >= rows) return;
        const int64_t at = (first + row) * width + column;
        if (l == 0) return store(call.grad_input + at, sum);
        const Layer& before = mlp.layers[l - 1];
        const float4 gate = load_signs(static_cast<const T*>(before.output) + at);
        store(static_cast<T*>(before.delta) + at, leaky(sum, gate, mlp.slope));
      };
      product.finish([&](int row, int column, float4 upper, float4 lower) {
        write(row, column, upper);
        write(row + 8, column, lower);
      });
    }
  }
}

// A warp for each point.
__global__ void __launch_bounds__(kThreads)
    point_gradient_kernel(const __grid_constant__ MlpBackward call) {
  const Query& query = call.query;
  const int64_t point = thread_in_grid() / 32;
  if (point >= query.count) return;
  const int channels = call.mlp.channels;
  const float* const grad = call.grad_input + point * padded(channels + 1);
  const Footprint at = Footprint::of(query, point);
  float dots[4];
#pragma unroll
  for (int corner = 0; corner < 4; ++corner) {
    float sum = 0;
    for (int c = 4 * lane(); c < channels && at.has(query, corner); c += 4 * 32) {
      const float* source = at.features(query, corner) + c * query.channel_stride;
      sum += dot(load(grad + c, channels - c), load(source, channels - c, query.channel_stride));
    }
    dots[corner] = sum_over_warp(sum);
  }
  if (lane() == 0) {
    at.backward(query, dots, grad[channels] * call.mlp.depth_scale,
                call.grad_projected + 4 * point);
  }
}

constexpr int kScatterThreads = 64;

// A thread for each channel, and blocks along x share out the points. With one such block, each
// sum has the order of the points.
__global__ void __launch_bounds__(kScatterThreads)
    scatter_kernel(const __grid_constant__ MlpBackward call) {
  const Query& query = call.query;
  const int channels = call.mlp.channels, c = blockIdx.y * kScatterThreads + threadIdx.x;
  for (int64_t point = blockIdx.x; c < channels && point < query.count; point += gridDim.x) {
    const Footprint at = Footprint::of(query, point);
    const float grad = call.grad_input[point * padded(channels + 1) + c];
#pragma unroll
    for (int corner = 0; corner < 4; ++corner) {
      if (!at.has(query, corner)) continue;
      atomicAdd(call.grad_features + at.pixel(query, corner) * channels + c,
                at.weight(corner) * grad);
    }
  }
}

}  // namespace

void mlp_backward(const Context& context, const MlpBackward& call, const PackedLayers& packed) {
  with_element(call.mlp.precision, [&](auto element) {
    using T = decltype(element);
    launch(context, backward_kernel<T>, ceil_div(call.query.count, Tiling<T>::kRows), kThreads,
           2 * Tiling<T>::kBuffer * sizeof(T), call, packed);
  });
}

void sample_backward(const Context& context, const MlpBackward& call) {
  const int64_t points = call.query.count;
  if (call.grad_projected) {
    launch(context, point_gradient_kernel, ceil_div(points, kWarps), kThreads, 0, call);
  }
  if (call.grad_features) {
    const dim3 grid(context.deterministic ? 1 : ceil_div(points, 4),
                    ceil_div(call.mlp.channels, kScatterThreads));
    launch(context, scatter_kernel, grid, kScatterThreads, 0, call);
  }
}

}  // namespace topofast::cuda
