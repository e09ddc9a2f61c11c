// pixel_mlp: project points, sample a feature map, and run a skip MLP on [features, depth].
// topofast/reference/pixel_mlp.py is the specification.
//
// A layer is the sum of three parts, which lets each be had where it is cheapest:
//
//   hidden x W_hidden   +   features x W_features   +   (depth * w_depth + bias)
//
// The second part is the pixel's "share", and is the same for all points behind one pixel. The
// third is always float32, so that half precision does not blur depth.
#pragma once

#include "common/context.h"

namespace topofast {

constexpr int kMaxLayers = 16;

struct Layer {
  const float* weight;  // (width, hidden + inputs), as nn.Linear holds it
  const float* bias;    // (width)
  int width;
  int hidden;  // The width of the layer before, or 0.
  int inputs;  // channels + 1 in the first layer and in skip layers, or 0.

  // These are (points, padded(width)), or null.
  const float* share;  // Rays: the share of each ray's pixel, in layers that have inputs.
  void* output;        // The tape: forward writes it and backward reads it. None in the last layer.
  void* delta;         // Backward writes the gradient of the sum here.
};

struct Mlp {
  Layer layers[kMaxLayers];
  int count;
  int channels;
  float slope;  // Of the leaky ReLU; not negative.
  float depth_scale;
  Precision precision;  // Of the products, the tape and the deltas.
  void* input;          // The tape's [features, depth]: (points, padded(channels + 1)), or null.

  TF_INLINE double weights() const {
    double sum = 0;
    for (int l = 0; l < count; ++l)
      sum += double(layers[l].width) * (layers[l].hidden + layers[l].inputs);
    return sum;
  }
};

// Points `first` to `first + count` of a batch. All per-point results start at `first`.
struct Query {
  const float* points;    // (images, per_image, 3)
  const float* cameras;   // (images, 4, 4)
  const float* features;  // (images, channels, height, width), with the strides below
  int64_t image_stride, channel_stride, row_stride, column_stride;
  int height, width;
  int64_t per_image, first, count;
};

struct MlpForward {
  Mlp mlp;
  Query query;
  bool occupancy;  // Apply the sigmoid, and give 0 outside the image.
  float* outputs;  // (count, out)

  // With `depths`, the points are rays whose shares are given, and `query` holds only their count.
  // The derivative with respect to depth is carried through the layers beside each value.
  const float* depths;  // (count)
  float* slopes;        // (count, out)
};

struct MlpBackward {
  Mlp mlp;
  Query query;
  const float* grad_logits;  // (count, out)

  // Each may be null; the last two need the first.
  float* grad_input;      // (count, padded(channels + 1))
  float* grad_features;   // (images, height, width, channels), added to
  float* grad_projected;  // (count, 4), with respect to camera x (point, 1)
};

// The weights as the backend packed them: transposed for forward, as they are for backward.
struct PackedLayer {
  const void* hidden;
  const void* input;
  const float* bias;   // Forward only.
  const float* depth;  // Forward only.
};

struct PackedLayers {
  PackedLayer of[kMaxLayers];
};

void pixel_mlp_forward(const Context& context, const MlpForward& call);
void pixel_mlp_backward(const Context& context, const MlpBackward& call);

}  // namespace topofast
