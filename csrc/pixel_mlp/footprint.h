// Where a point lands on the feature map. The CPU and the GPU share this arithmetic.
#pragma once

#include <math.h>

#include "pixel_mlp/pixel_mlp.h"

namespace topofast {

struct Footprint {
  // Where points behind the camera, or not finite, are sent: beyond even the zero padding.
  static constexpr float kFar = 4;

  int64_t image;
  float x, y, depth, w;
  int left, top;      // The first of the four pixels, which may lie outside the map.
  float right, down;  // The way from it to the next, in [0, 1).

  // For the query's point `index`, counted from `first`.
  static TF_INLINE Footprint of(const Query& query, int64_t index) {
    Footprint at;
    at.image = (query.first + index) / query.per_image;
    const float* p = query.points + 3 * (query.first + index);
    const float* m = query.cameras + 16 * at.image;
    at.w = m[12] * p[0] + m[13] * p[1] + m[14] * p[2] + m[15];
    at.x = (m[0] * p[0] + m[1] * p[1] + m[2] * p[2] + m[3]) / at.w;
    at.y = (m[4] * p[0] + m[5] * p[1] + m[6] * p[2] + m[7]) / at.w;
    at.depth = m[8] * p[0] + m[9] * p[1] + m[10] * p[2] + m[11];
    // Written so that NaN fails it.
    if (!(at.w > 0 && fabsf(at.x) < kFar && fabsf(at.y) < kFar)) at.x = at.y = kFar, at.w = 1;
    const float column = (at.x + 1) / 2 * (query.width - 1), left = floorf(column);
    const float row = (at.y + 1) / 2 * (query.height - 1), top = floorf(row);
    at.left = int(left), at.right = column - left;
    at.top = int(top), at.down = row - top;
    return at;
  }

  TF_INLINE bool same_pixel(const Footprint& other) const {
    return x == other.x && y == other.y && image == other.image;
  }

  // Corners count 0 to 3, in reading order.
  TF_INLINE int column(int corner) const { return left + corner % 2; }
  TF_INLINE int row(int corner) const { return top + corner / 2; }
  TF_INLINE float across(int corner) const { return corner % 2 ? right : 1 - right; }
  TF_INLINE float along(int corner) const { return corner / 2 ? down : 1 - down; }
  TF_INLINE float weight(int corner) const { return across(corner) * along(corner); }

  TF_INLINE bool has(const Query& query, int corner) const {
    return unsigned(column(corner)) < unsigned(query.width) &&
           unsigned(row(corner)) < unsigned(query.height);
  }

  // The first channel of a corner that the map has.
  TF_INLINE const float* features(const Query& query, int corner) const {
    return query.features + image * query.image_stride + row(corner) * query.row_stride +
           column(corner) * query.column_stride;
  }

  // The index of that corner among all the batch's pixels.
  TF_INLINE int64_t pixel(const Query& query, int corner) const {
    return (image * query.height + row(corner)) * query.width + column(corner);
  }

  TF_INLINE float occupancy(float logit) const {
    return fabsf(x) <= 1 && fabsf(y) <= 1 ? 1 / (1 + expf(-logit)) : 0;
  }

  // The gradient with respect to (a, b, depth, w), where (x, y) = (a, b) / w. `dots` holds each
  // corner's features times the gradient of the sample.
  TF_INLINE void backward(const Query& query, const float (&dots)[4], float grad_depth,
                          float* grad) const {
    const float grad_right = (dots[1] - dots[0]) * (1 - down) + (dots[3] - dots[2]) * down;
    const float grad_down = (dots[2] - dots[0]) * (1 - right) + (dots[3] - dots[1]) * right;
    const bool moves = x != kFar;
    const float a = moves ? grad_right * (query.width - 1) / (2 * w) : 0;
    const float b = moves ? grad_down * (query.height - 1) / (2 * w) : 0;
    grad[0] = a, grad[1] = b, grad[2] = grad_depth, grad[3] = -(a * x + b * y);
  }
};

}  // namespace topofast
