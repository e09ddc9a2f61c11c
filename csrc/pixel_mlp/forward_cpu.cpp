// pixel_mlp forward on a CPU.
//
// A thread takes a tile of points through every layer. The tile's activations stay in its
// second-level cache while the weights stream past from the third. Where neighbouring points lie
// behind one pixel, as in a grid's columns, that pixel is sampled and its share multiplied once.
#include "common/kernels.h"
#include "common/product_cpu.h"
#include "common/threads.h"
#include "pixel_mlp/footprint.h"

namespace topofast::TF_BACKEND {
namespace {

template <class T>
struct Rows {
  T* data;
  int64_t stride;
  TF_INLINE T* operator[](int64_t row) const { return data + row * stride; }
};

// The widths of a tile's scratch rows. Layers write to the two sides in turn.
struct Layout {
  int input, sides[2] = {0, 0}, share = 0;

  explicit Layout(const Mlp& mlp) : input(padded(mlp.channels + 1) | kPad) {
    for (int l = 0; l < mlp.count; ++l) {
      const int width =
          padded(mlp.layers[l].width) | kPad;  // Odd in cache lines, against conflicts.
      sides[l % 2] = greater(sides[l % 2], width);
      share = greater(share, width);
    }
  }

  int64_t activations() const { return input + sides[0] + sides[1]; }
};

// A corner is too short a run for the hardware to see it coming.
TF_INLINE void prefetch(const Query& query, const Footprint& at, int channels) {
  for (int i = 0; i < 4; ++i) {
    for (int c = 0; c < channels && at.has(query, i); c += 16) {
      __builtin_prefetch(at.features(query, i) + c * query.channel_stride);
    }
  }
}

template <class T>
void sample(const Query& query, const Footprint& at, int channels, T* target) {
  static const float kNothing = 0;
  const float* corners[4];
  int counts[4];
  for (int i = 0; i < 4; ++i) {
    counts[i] = at.has(query, i) ? channels : 0;
    corners[i] = counts[i] ? at.features(query, i) : &kNothing;
  }
  for (int c = 0; c < padded(channels); c += kLanes) {
    Vec sum{};
    TF_UNROLL
    for (int i = 0; i < 4; ++i) {
      const int64_t step = query.channel_stride;
      sum += at.weight(i) * load(corners[i] + c * step, counts[i] - c, step);
    }
    store(target + c, sum);
  }
}

// A tile's rows are points. For rays they are pairs: a value, and below it its derivative.
template <class T, bool kRays>
class Tile {
 public:
  Tile(const MlpForward& call, const PackedLayers& packed, int64_t first, int points)
      : call_(call), mlp_(call.mlp), packed_(packed), first_(first), points_(points) {}

  void run(const Layout& layout, T* scratch, float* shares) {
    const int rows = kRays ? 2 * points_ : points_;
    const Rows<T> input = tape_or(mlp_.input, mlp_.channels + 1, {scratch, layout.input});
    scratch += rows * layout.input;
    const Rows<T> sides[2] = {{scratch, layout.sides[0]},
                              {scratch + rows * layout.sides[0], layout.sides[1]}};
    if constexpr (kRays) {
      for (int p = 0; p < points_; ++p) depths_[p] = call_.depths[first_ + p] * mlp_.depth_scale;
    } else {
      sample_all(input);
    }

    Rows<T> hidden{};
    for (int l = 0; l < mlp_.count; ++l) {
      const Layer& layer = mlp_.layers[l];
      Factor<T> factors[2];
      int count = 0;
      if (layer.hidden)
        factors[count++] = {hidden.data, hidden.stride, packed_.of[l].hidden, layer.hidden};
      const Factor<T> features{input.data, input.stride, packed_.of[l].input, mlp_.channels};
      Rows<const float> share{};
      if (kRays && layer.inputs) {
        share = {layer.share + first_ * padded(layer.width), padded(layer.width)};
      } else if (layer.inputs && pixels_ < points_) {
        share = multiply_shares(features, layer.width, {shares, layout.share});
      } else if (layer.inputs) {
        factors[count++] = features;
      }
      if (l + 1 < mlp_.count) {
        hidden = tape_or(layer.output, layer.width, sides[l % 2]);
        activate(l, factors, count, share, mlp_.slope, hidden);
      } else {
        // The logits stay in float32, in rows behind the shares.
        const Rows<float> logits{shares + rows * layout.share, padded(layer.width)};
        activate(l, factors, count, share, 1.0f, logits);
        write(logits, layer.width);
      }
    }
  }

 private:
  Rows<T> tape_or(void* tape, int width, Rows<T> scratch) const {
    return tape ? Rows<T>{static_cast<T*>(tape) + first_ * padded(width), padded(width)} : scratch;
  }

  void sample_all(Rows<T> input) {
    const Query& query = call_.query;
    for (int p = 0; p < points_; ++p) {
      at_[p] = Footprint::of(query, first_ + p);
      depths_[p] = at_[p].depth * mlp_.depth_scale;
      pixels_ += p == 0 || !at_[p].same_pixel(at_[p - 1]);
      pixel_of_[p] = pixels_ - 1;
      prefetch(query, at_[p], 1);
    }
    // Sharing costs a pass through memory, and the tape wants every point's own row.
    if (mlp_.input || 4 * pixels_ > 3 * points_) pixels_ = points_;
    for (int p = 0, row = 0; p < points_; ++p) {
      if (pixels_ < points_ && pixel_of_[p] < row) continue;
      if (p + 2 < points_) prefetch(query, at_[p + 2], mlp_.channels);
      sample(query, at_[p], mlp_.channels, input[row++]);
    }
    if (!mlp_.input) return;
    const int last = mlp_.channels / kPad * kPad;  // The last columns hold the depth.
    for (int p = 0; p < points_; ++p) {
      for (int c = last; c < last + kPad; c += kLanes) {
        Vec v = c < padded(mlp_.channels) ? load(input[p] + c) : Vec{};
        if (unsigned(mlp_.channels - c) < kLanes) v[mlp_.channels - c] = depths_[p];
        store(input[p] + c, v);
      }
    }
  }

  Rows<const float> multiply_shares(Factor<T> features, int width, Rows<float> shares) const {
    multiply<T>(
        pixels_, width, 1, [=](int) TF_LAMBDA { return features; },
        [=](int r, int c, Vec v) TF_LAMBDA { store(shares[r] + c, v); });
    return {shares.data, shares.stride};
  }

  template <class Out>
  void activate(int l, const Factor<T>* factors, int count, Rows<const float> share, float slope,
                Rows<Out> out) const {
    const float* const bias = packed_.of[l].bias;
    const float* const depth_weight = mlp_.layers[l].inputs ? packed_.of[l].depth : nullptr;
    const float* const depths = depths_;
    const int* const pixel_of = pixel_of_;
    const float depth_scale = mlp_.depth_scale;
    multiply<T>(
        kRays ? 2 * points_ : points_, mlp_.layers[l].width, count,
        [=](int f) TF_LAMBDA { return factors[f]; },
        [=](int r, int c, Vec v) TF_LAMBDA {
          if (kRays && r % 2) {
            if (depth_weight) v += depth_scale * load(depth_weight + c);
            return store(out[r] + c, leaky(v, load(out[r - 1] + c), slope));
          }
          const int point = kRays ? r / 2 : r;
          v += load(bias + c);
          if (depth_weight) v += depths[point] * load(depth_weight + c);
          if (share.data) v += load(share[kRays ? point : pixel_of[point]] + c);
          store(out[r] + c, leaky(v, v, slope));
        });
  }

  void write(Rows<float> logits, int width) const {
    for (int p = 0; p < points_; ++p) {
      for (int c = 0; c < width; ++c) {
        const int64_t index = (first_ + p) * width + c;
        const float logit = logits[kRays ? 2 * p : p][c];
        if (kRays) call_.slopes[index] = logits[2 * p + 1][c];
        call_.outputs[index] = !kRays && call_.occupancy ? at_[p].occupancy(logit) : logit;
      }
    }
  }

  const MlpForward& call_;
  const Mlp& mlp_;
  const PackedLayers& packed_;
  const int64_t first_;
  const int points_;
  int pixels_ = 0;
  Footprint at_[kMaxRows];
  float depths_[kMaxRows];
  int pixel_of_[kMaxRows];
};

template <class T, bool kRays>
void forward(const Context& context, const MlpForward& call, const PackedLayers& packed) {
  const Layout layout(call.mlp);
  const int64_t points = call.query.count, per_point = kRays ? 2 : 1;
  const int threads = threads_for(context, points * call.mlp.weights() / kLanes);
  const int rows = tile_rows(layout.activations() * sizeof(T), points * per_point, threads);
  const int out = padded(call.mlp.layers[call.mlp.count - 1].width);
  const int64_t elements = rows * layout.activations(), floats = rows * int64_t(layout.share + out);
  T* const scratch = context.allocate<T>(threads * elements);
  float* const shares = context.allocate<float>(threads * floats);
  for_each_run(threads, points, rows / per_point, [&](int thread, int64_t first, int count) {
    Tile<T, kRays>(call, packed, first, count)
        .run(layout, scratch + thread * elements, shares + thread * floats);
  });
}

}  // namespace

void mlp_forward(const Context& context, const MlpForward& call, const PackedLayers& packed) {
  with_element(call.mlp.precision, [&](auto element) {
    using T = decltype(element);
    (call.depths ? forward<T, true> : forward<T, false>)(context, call, packed);
  });
}

}  // namespace topofast::TF_BACKEND
