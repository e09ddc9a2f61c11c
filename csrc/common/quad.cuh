// Four neighbouring numbers, which is what a thread moves at a time.
#pragma once

#include "common/ptx.cuh"

namespace topofast::cuda {

constexpr int kThreads = 256, kWarps = kThreads / 32;

TF_DEVICE int lane() { return threadIdx.x % 32; }
TF_DEVICE int warp() { return threadIdx.x / 32; }
TF_DEVICE int64_t thread_in_grid() { return int64_t(blockIdx.x) * blockDim.x + threadIdx.x; }

TF_DEVICE float sum_over_warp(float value) {
#pragma unroll
  for (int other = 16; other; other /= 2) value += __shfl_xor_sync(~0u, value, other);
  return value;
}

// a x + y
TF_DEVICE float4 axpy(float a, float4 x, float4 y) {
  return {fmaf(a, x.x, y.x), fmaf(a, x.y, y.y), fmaf(a, x.z, y.z), fmaf(a, x.w, y.w)};
}

TF_DEVICE float4 add(float4 x, float4 y) { return {x.x + y.x, x.y + y.y, x.z + y.z, x.w + y.w}; }

TF_DEVICE float dot(float4 a, float4 b) { return a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w; }

// The leaky ReLU where `gate` is v itself, and its derivative times v where it is the activation.
TF_DEVICE float4 leaky(float4 v, float4 gate, float slope) {
  return {gate.x > 0 ? v.x : v.x * slope, gate.y > 0 ? v.y : v.y * slope,
          gate.z > 0 ? v.z : v.z * slope, gate.w > 0 ? v.w : v.w * slope};
}

TF_DEVICE float4 load(const float* source) { return *reinterpret_cast<const float4*>(source); }

TF_DEVICE void store(float* target, float4 v) { *reinterpret_cast<float4*>(target) = v; }

template <class Half>
TF_DEVICE void store(Half* target, float4 v) {
  *reinterpret_cast<uint2*>(target) = {pair_up(Half{}, v.x, v.y), pair_up(Half{}, v.z, v.w)};
}

// Numbers with the same signs as four stored ones, which is all that a gate needs.
TF_DEVICE float4 load_signs(const float* source) { return load(source); }

template <class Half>
TF_DEVICE float4 load_signs(const Half* source) {
  const uint2 words = *reinterpret_cast<const uint2*>(source);
  return {float(int16_t(words.x)), float(int16_t(words.x >> 16)), float(int16_t(words.y)),
          float(int16_t(words.y >> 16))};
}

TF_DEVICE bool is_whole_quad(const float* address, int count) {
  return count >= 4 && reinterpret_cast<uintptr_t>(address) % 16 == 0;
}

// These two touch only the first `count` numbers, wherever they lie.
TF_DEVICE float4 load(const float* source, int count, int64_t stride = 1) {
  if (stride == 1 && is_whole_quad(source, count)) return load(source);
  return {count > 0 ? source[0] : 0, count > 1 ? source[stride] : 0,
          count > 2 ? source[2 * stride] : 0, count > 3 ? source[3 * stride] : 0};
}

TF_DEVICE void store(float* target, float4 v, int count) {
  if (is_whole_quad(target, count)) return store(target, v);
  if (count > 0) target[0] = v.x;
  if (count > 1) target[1] = v.y;
  if (count > 2) target[2] = v.z;
  if (count > 3) target[3] = v.w;
}

// Calls `body` with a value of the operands' type.
template <class Body>
void with_element(Precision precision, Body body) {
  switch (precision) {
    case Precision::kFloat32:
      return body(float{});
    case Precision::kBFloat16:
      return body(BFloat16{});
    case Precision::kFloat16:
      return body(Float16{});
  }
}

}  // namespace topofast::cuda
