// The vectors of whichever instruction set this file is compiled for.
#pragma once

#ifdef __AVX2__
#include <immintrin.h>
#endif

#include <utility>

#include "common/context.h"

#define TF_LAMBDA __attribute__((always_inline))

namespace topofast::TF_BACKEND {

#if defined(__AVX512F__)
constexpr int kLanes = 16, kRegisters = 32;
#elif defined(__AVX2__)
constexpr int kLanes = 8, kRegisters = 16;
#elif defined(__aarch64__)
constexpr int kLanes = 4, kRegisters = 32;
#else
constexpr int kLanes = 4, kRegisters = 16;
#endif

using Vec = float __attribute__((vector_size(4 * kLanes)));
using Ints = int32_t __attribute__((vector_size(4 * kLanes)));

// Subtracting zero changes no bit, and compiles to a bare broadcast.
TF_INLINE Vec splat(float value) { return value - Vec{}; }

TF_INLINE Vec load(const float* source) {
  Vec v;
  __builtin_memcpy(&v, source, sizeof v);
  return v;
}

TF_INLINE void store(float* target, Vec v) { __builtin_memcpy(target, &v, sizeof v); }

// These two touch only the first `count` lanes' memory, and none if it is not positive.
#if defined(__AVX512F__)
TF_INLINE __mmask16 first_lanes(int count) { return (1u << lesser(greater(count, 0), 16)) - 1; }
TF_INLINE Vec load(const float* source, int count) {
  return _mm512_maskz_loadu_ps(first_lanes(count), source);
}
TF_INLINE void store(float* target, Vec v, int count) {
  _mm512_mask_storeu_ps(target, first_lanes(count), v);
}
#else
TF_INLINE Vec load(const float* source, int count) {
  if (count >= kLanes) return load(source);
#ifdef __AVX2__
  return _mm256_maskload_ps(source, __m256i(Ints{0, 1, 2, 3, 4, 5, 6, 7} < count));
#else
  Vec v{};
  for (int i = 0; i < count; ++i) v[i] = source[i];
  return v;
#endif
}
TF_INLINE void store(float* target, Vec v, int count) {
  if (count >= kLanes) return store(target, v);
#ifdef __AVX2__
  _mm256_maskstore_ps(target, __m256i(Ints{0, 1, 2, 3, 4, 5, 6, 7} < count), v);
#else
  for (int i = 0; i < count; ++i) target[i] = v[i];
#endif
}
#endif

TF_INLINE Vec load(const float* source, int count, int64_t stride) {
  if (stride == 1) return load(source, count);
  Vec v{};
  for (int i = 0; i < lesser(count, kLanes); ++i) v[i] = source[i * stride];
  return v;
}

using Quad = float __attribute__((vector_size(16)));

template <int kCount>
TF_INLINE Quad load_quad(const float* source) {
#ifdef __AVX512F__
  if constexpr (kCount == 3) return _mm_maskz_loadu_ps(0b111, source);
#endif
  return Quad{source[0], kCount > 1 ? source[1] : 0, kCount > 2 ? source[2] : 0,
              kCount > 3 ? source[3] : 0};
}

template <int kCount>
TF_INLINE void store_quad(float* target, Quad v) {
  for (int i = 0; i < kCount; ++i) target[i] = v[i];
}

TF_INLINE float sum_lanes(Vec v) {
  float sum = 0;
  for (int i = 0; i < kLanes; ++i) sum += v[i];
  return sum;
}

// The leaky ReLU where `gate` is v itself, and its derivative times v where it is the activation.
TF_INLINE Vec leaky(Vec v, Vec gate, float slope) { return gate > 0 ? v : v * slope; }

// Lanes a0 b0 a1 b1 ... of the lower or the upper halves.
template <int kHalf, int... kLane>
TF_INLINE Vec interleave(Vec a, Vec b, std::integer_sequence<int, kLane...>) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, (kHalf * kLanes / 2 + kLane / 2 + kLane % 2 * kLanes)...);
#else
  return __builtin_shuffle(a, b, Ints{(kHalf * kLanes / 2 + kLane / 2 + kLane % 2 * kLanes)...});
#endif
}

// A perfect shuffle, repeated log2(lanes) times, is a transposition.
TF_INLINE void transpose(Vec (&rows)[kLanes]) {
  constexpr auto lanes = std::make_integer_sequence<int, kLanes>();
  TF_UNROLL
  for (int round = 0; round < __builtin_ctz(kLanes); ++round) {
    Vec next[kLanes];
    TF_UNROLL
    for (int i = 0; i < kLanes / 2; ++i) {
      next[2 * i] = interleave<0>(rows[i], rows[i + kLanes / 2], lanes);
      next[2 * i + 1] = interleave<1>(rows[i], rows[i + kLanes / 2], lanes);
    }
    TF_UNROLL
    for (int i = 0; i < kLanes; ++i) rows[i] = next[i];
  }
}

// A product's operands come in 32-bit words: one float, or two bfloat16 that neighbour along k.
TF_INLINE Vec multiply_add(float, Vec a, Vec b, Vec sum) { return a * b + sum; }

#ifdef __AVX512BF16__
TF_INLINE Vec multiply_add(BFloat16, Vec a, Vec b, Vec sum) {
  return _mm512_dpbf16_ps(sum, __m512bh(a), __m512bh(b));
}

using Halves = uint16_t __attribute__((vector_size(2 * kLanes)));

TF_INLINE Ints widen(Halves halves) { return __builtin_convertvector(halves, Ints); }

TF_INLINE Vec load(const BFloat16* source) {
  Halves halves;
  __builtin_memcpy(&halves, source, sizeof halves);
  return Vec(widen(halves) << 16);
}

TF_INLINE void store(BFloat16* target, Vec v) {
  const auto halves = _mm512_cvtneps_pbh(v);
  __builtin_memcpy(target, &halves, sizeof halves);
}

TF_INLINE Vec pair_up(Vec even, Vec odd) {
  return Vec(widen(Halves(_mm512_cvtneps_pbh(even))) | widen(Halves(_mm512_cvtneps_pbh(odd)))
                                                           << 16);
}
#endif

// Calls `body` with a value of the operands' type.
template <class Body>
void with_element([[maybe_unused]] Precision precision, Body body) {
#ifdef __AVX512BF16__
  if (precision == Precision::kBFloat16) return body(BFloat16{});
#endif
  body(float{});
}

}  // namespace topofast::TF_BACKEND
