// sum += a' b on one thread, and the private sums that let several threads work on one.
#pragma once

#include "common/gram.h"
#include "common/product_cpu.h"
#include "common/threads.h"

namespace topofast::TF_BACKEND {

// Rows at a time: a panel of b then stays in the first-level cache.
constexpr int kGramDepth = 128;

// An odd number of cache lines: at a stride of 4 kB a column would fall into one set of the cache.
TF_INLINE int skewed(int width) { return padded(width) | kPad; }

TF_INLINE int64_t gram_scratch(int m) { return kGramDepth * int64_t(kPanel + skewed(m)); }

// `scratch` holds gram_scratch(part.m) floats.
void gram_serial(const Gram& part, float* scratch);

// Adds `count` matrices (m, n), one after another at `parts`, to `sum`, in that order.
void add_parts(const Context& context, const float* parts, int count, int64_t m, int n, float* sum,
               int64_t sum_stride);

}  // namespace topofast::TF_BACKEND
