// pixel_mlp forward on a GPU.
//
// A block takes a tile of points through every layer, with the activations in shared memory and
// the weights streaming from L2. That stream is the cost that tiling can cut, so the tile is as
// tall as shared memory allows. A layer up to 512 wide has all its sums in registers at once, and
// overwrites its own input: the paper's network then needs 1,280 columns and not 1,792, and 64
// points fit on an H100. A network too wide for any tile keeps its rows in global memory.
#include "common/kernels.h"
#include "common/product.cuh"
#include "pixel_mlp/footprint.h"

namespace topofast::cuda {
namespace {

// A tile's row is [features | one side | the other side]. Columns count elements.
struct Layout {
  int stride;
  int output[kMaxLayers];  // The column where each layer's activations begin.
};

template <class T>
Layout lay_out(const MlpForward& call) {
  const Mlp& mlp = call.mlp;
  int widths[2] = {0, 0}, sides[kMaxLayers] = {};
  for (int l = 0; l + 1 < mlp.count; ++l) {
    if (l) sides[l] = mlp.layers[l].width <= kPass ? sides[l - 1] : 1 - sides[l - 1];
    widths[sides[l]] = greater(widths[sides[l]], padded(mlp.layers[l].width));
  }
  const int input = call.depths ? 0 : padded(mlp.channels);
  Layout layout{input + widths[0] + widths[1] + kSkew<T>, {}};
  for (int l = 0; l < mlp.count; ++l) layout.output[l] = input + sides[l] * widths[0];
  return layout;
}

// Shared memory holds these, and then the rows.
constexpr int kMostRows = 64, kHeader = kMostRows * sizeof(Footprint);
static_assert(kHeader % 16 == 0);

template <class T>
TF_DEVICE void sample(const MlpForward& call, const Footprint* footprints, int64_t first,
                      int points, int rows, T* tile, int stride) {
  const Query& query = call.query;
  const int channels = call.mlp.channels, width = padded(channels + 1);
  for (int i = threadIdx.x; i < rows * width / 4; i += kThreads) {
    const int p = i / (width / 4), c = i % (width / 4) * 4, count = channels - c;
    float4 sum{};
    if (p < points && count > 0) {
      const Footprint at = footprints[p];
#pragma unroll
      for (int corner = 0; corner < 4; ++corner) {
        if (!at.has(query, corner)) continue;
        const float* source = at.features(query, corner) + c * query.channel_stride;
        sum = axpy(at.weight(corner), load(source, count, query.channel_stride), sum);
      }
    }
    if (c < padded(channels)) store(tile + p * stride + c, sum);
    if (call.mlp.input && p < points) {
      const float depth = footprints[p].depth * call.mlp.depth_scale;
      sum = {count == 0 ? depth : sum.x, count == 1 ? depth : sum.y, count == 2 ? depth : sum.z,
             count == 3 ? depth : sum.w};
      store(static_cast<T*>(call.mlp.input) + (first + p) * width + c, sum);
    }
  }
}

// A thread holds rows r and r + 8 of each 16. They are two points, or a ray and its derivative.
template <class T, bool kRays, int kTiles, bool kShared>
__global__ void __launch_bounds__(kThreads, 1)
    forward_kernel(const __grid_constant__ MlpForward call,
                   const __grid_constant__ PackedLayers packed,
                   const __grid_constant__ Layout layout, T* global_rows) {
  constexpr int kRows = 16 * kTiles;
  const Mlp& mlp = call.mlp;
  const int per_tile = kRays ? kRows / 2 : kRows, stride = layout.stride;
  Footprint* const footprints = reinterpret_cast<Footprint*>(shared_memory());
  T* const tile = kShared ? reinterpret_cast<T*>(shared_memory() + kHeader)
                          : global_rows + int64_t(blockIdx.x) * kRows * stride;

  for (int64_t first = int64_t(blockIdx.x) * per_tile; first < call.query.count;
       first += int64_t(gridDim.x) * per_tile) {
    const int points = lesser<int64_t>(per_tile, call.query.count - first);
    if (const int p = threadIdx.x; p < points) {
      if (kRays) {
        footprints[p].depth = call.depths[first + p];
      } else {
        footprints[p] = Footprint::of(call.query, first + p);
      }
    }
    __syncthreads();
    if (!kRays) sample(call, footprints, first, points, kRows, tile, stride);
    __syncthreads();

    for (int l = 0; l < mlp.count; ++l) {
      const Layer& layer = mlp.layers[l];
      const PackedLayer& weights = packed.of[l];
      const bool last = l + 1 == mlp.count;
      const int width = padded(layer.width);

      const auto complete = [&](int p, int column, float4 sum) {
        if (p >= points) return float4{};
        sum = add(sum, load(weights.bias + column));
        if (!layer.inputs) return sum;
        if (kRays) sum = add(sum, load(layer.share + (first + p) * width + column));
        return axpy(footprints[p].depth * mlp.depth_scale, load(weights.depth + column), sum);
      };
      const auto emit = [&](float* results, int p, int column, float4 v) {
        if (p >= points) return;
        if (call.occupancy) {
          const Footprint& at = footprints[p];
          v = {at.occupancy(v.x), at.occupancy(v.y), at.occupancy(v.z), at.occupancy(v.w)};
        }
        store(results + (first + p) * layer.width + column, v, layer.width - column);
      };

      for (int pass = 0; pass < width; pass += kPass) {
        WarpProduct<T, kTiles> product(pass / kPad + warp(), kWarps, layer.width);
        for (int part = l ? 0 : 1; part < (layer.inputs && !kRays ? 2 : 1); ++part) {
          const int depth = part ? mlp.channels : layer.hidden;
          product.template add<kShared>(part ? tile : tile + layout.output[l - 1], stride,
                                        part ? weights.input : weights.hidden, depth, 0,
                                        padded(depth));
        }
        if (l && !last && width <= kPass) __syncthreads();  // It is about to overwrite its input.

        product.finish([&](int row, int column, float4 upper, float4 lower) {
          const int p = kRays ? row / 16 * 8 + row % 8 : row, q = kRays ? p : p + 8;
          upper = complete(p, column, upper);
          if (!kRays) {
            lower = complete(q, column, lower);
          } else if (layer.inputs) {
            lower = axpy(mlp.depth_scale, load(weights.depth + column), lower);
          }
          if (last) {
            emit(call.outputs, p, column, upper);
            emit(kRays ? call.slopes : call.outputs, q, column, lower);
            return;
          }
          lower = leaky(lower, kRays ? upper : lower, mlp.slope);
          upper = leaky(upper, upper, mlp.slope);
          T* const target = tile + row * stride + layout.output[l] + column;
          store(target, upper);
          store(target + 8 * stride, lower);
          if (T* const tape = static_cast<T*>(layer.output)) {
            if (p < points) store(tape + (first + p) * width + column, upper);
            if (q < points) store(tape + (first + q) * width + column, lower);
          }
        });
      }
      __syncthreads();
    }
  }
}

template <class T, bool kRays>
void forward(const Context& context, const MlpForward& call, const PackedLayers& packed) {
  const Layout layout = lay_out<T>(call);
  const Device device = describe(context);
  const int64_t rows = call.query.count * (kRays ? 2 : 1);
  const auto bytes = [&](int tiles) {
    return kHeader + int64_t(16) * tiles * layout.stride * int(sizeof(T));
  };
  const auto start = [&](auto kernel, int tiles) {
    launch(context, kernel, ceil_div(rows, 16 * tiles), kThreads, bytes(tiles), call, packed,
           layout, static_cast<T*>(nullptr));
  };

  // Float32's split operands take the registers that two more tiles would.
  constexpr int kTall = sizeof(T) == 2 ? 4 : 2, kShort = kTall / 2;
  if (bytes(kTall) <= device.shared_bytes && rows > 16 * kShort * device.multiprocessors) {
    start(forward_kernel<T, kRays, kTall, true>, kTall);
  } else if (bytes(kShort) <= device.shared_bytes) {
    start(forward_kernel<T, kRays, kShort, true>, kShort);
  } else {
    const int64_t blocks = lesser<int64_t>(ceil_div(rows, 16 * kShort), 2 * device.multiprocessors);
    T* const global_rows = context.allocate<T>(blocks * 16 * kShort * layout.stride);
    launch(context, forward_kernel<T, kRays, kShort, false>, blocks, kThreads, kHeader, call,
           packed, layout, global_rows);
  }
}

}  // namespace

void mlp_forward(const Context& context, const MlpForward& call, const PackedLayers& packed) {
  with_element(call.mlp.precision, [&](auto element) {
    using T = decltype(element);
    (call.depths ? forward<T, true> : forward<T, false>)(context, call, packed);
  });
}

}  // namespace topofast::cuda
