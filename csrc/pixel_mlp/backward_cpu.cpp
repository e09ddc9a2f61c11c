// pixel_mlp backward on a CPU: a tile of points goes back through every layer, gated by the tape,
// and leaves each layer's delta for the weights' gradient.
#include "common/kernels.h"
#include "common/product_cpu.h"
#include "common/threads.h"
#include "pixel_mlp/footprint.h"

namespace topofast::TF_BACKEND {
namespace {

template <class T>
void backward_tile(const MlpBackward& call, const PackedLayers& packed, int64_t first, int rows) {
  const Mlp& mlp = call.mlp;
  const auto delta = [&](int l) {
    return static_cast<T*>(mlp.layers[l].delta) + first * padded(mlp.layers[l].width);
  };
  const auto factor = [&](int l, const void* weights) {
    return Factor<T>{delta(l), padded(mlp.layers[l].width), weights, mlp.layers[l].width};
  };

  const int last = mlp.count - 1, out = mlp.layers[last].width;
  for (int r = 0; r < rows; ++r) {
    for (int c = 0; c < padded(out); c += kLanes) {
      store(delta(last) + r * padded(out) + c,
            load(call.grad_logits + (first + r) * out + c, out - c));
    }
  }

  for (int l = last; l > 0; --l) {
    const Layer& before = mlp.layers[l - 1];
    const int64_t stride = padded(before.width);
    const T* const gate = static_cast<const T*>(before.output) + first * stride;
    multiply<T>(
        rows, before.width, 1,
        [only = factor(l, packed.of[l].hidden)](int) TF_LAMBDA { return only; },
        [=, target = delta(l - 1), slope = mlp.slope](int r, int c, Vec v) TF_LAMBDA {
          __builtin_prefetch(gate + (r + kStrip) * stride + c);  // The tape has left the cache.
          store(target + r * stride + c, leaky(v, load(gate + r * stride + c), slope));
        });
  }

  if (!call.grad_input) return;
  Factor<T> factors[kMaxLayers];
  int count = 0;
  for (int l = 0; l <= last; ++l) {
    if (mlp.layers[l].inputs) factors[count++] = factor(l, packed.of[l].input);
  }
  const int64_t stride = padded(mlp.channels + 1);
  multiply<T>(
      rows, mlp.channels + 1, count, [&](int f) TF_LAMBDA { return factors[f]; },
      [=, target = call.grad_input + first * stride](int r, int c, Vec v)
          TF_LAMBDA { store(target + r * stride + c, v); });
}

void point_gradient(const MlpBackward& call, int64_t point) {
  const Query& query = call.query;
  const int channels = call.mlp.channels;
  const float* const grad = call.grad_input + point * padded(channels + 1);
  const Footprint at = Footprint::of(query, point);
  float dots[4] = {};
  for (int i = 0; i < 4; ++i) {
    if (!at.has(query, i)) continue;
    const int64_t step = query.channel_stride;
    Vec sum{};
    for (int c = 0; c < channels; c += kLanes) {
      sum +=
          load(grad + c, channels - c) * load(at.features(query, i) + c * step, channels - c, step);
    }
    dots[i] = sum_lanes(sum);
  }
  at.backward(query, dots, grad[channels] * call.mlp.depth_scale, call.grad_projected + 4 * point);
}

// Adds to the rows of the map that `owner` has. No two threads then write to one pixel, and each
// pixel's sum has the order of the points.
void scatter(const MlpBackward& call, int owner, int owners) {
  const Query& query = call.query;
  const int channels = call.mlp.channels;
  for (int64_t point = 0; point < query.count; ++point) {
    const float* const grad = call.grad_input + point * padded(channels + 1);
    const Footprint at = Footprint::of(query, point);
    for (int i = 0; i < 4; ++i) {
      if (!at.has(query, i) || at.row(i) / 2 % owners != owner) continue;
      float* const pixel = call.grad_features + at.pixel(query, i) * channels;
      for (int c = 0; c < channels; c += kLanes) {
        const Vec sum = load(pixel + c, channels - c) + at.weight(i) * load(grad + c);
        store(pixel + c, sum, channels - c);
      }
    }
  }
}

}  // namespace

void mlp_backward(const Context& context, const MlpBackward& call, const PackedLayers& packed) {
  const int64_t points = call.query.count;
  const int threads = threads_for(context, points * call.mlp.weights() / kLanes);
  int64_t deltas = 0;
  for (int l = 0; l < call.mlp.count; ++l) deltas += padded(call.mlp.layers[l].width);
  with_element(call.mlp.precision, [&](auto element) {
    const int tile = tile_rows(deltas * sizeof(element), points, threads);
    for_each_run(threads, points, tile, [&](int, int64_t first, int rows) {
      backward_tile<decltype(element)>(call, packed, first, rows);
    });
  });
}

void sample_backward(const Context& context, const MlpBackward& call) {
  const int64_t points = call.query.count;
  const int threads = threads_for(context, points * (50.0 + call.mlp.channels));
  if (call.grad_projected) {
    for_each_task(threads, points, [&](int, int64_t point) { point_gradient(call, point); });
  }
  if (call.grad_features) {
    for_each_task(threads, threads, [&](int, int64_t owner) { scatter(call, owner, threads); });
  }
}

}  // namespace topofast::TF_BACKEND
