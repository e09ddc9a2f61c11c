// Prints the GFLOP/s that this processor reaches on nothing but float32 multiply-adds, and on
// bfloat16 dot products if it has them. Built with -march=native; the argument is the thread count.
#include <omp.h>

#include <cstdio>
#include <cstdlib>

#define TF_BACKEND measured
#include "common/simd.h"

using namespace topofast::measured;

template <class T>
double peak(int threads) {
  constexpr int kChains = kRegisters - 4, kSteps = 5'000'000;
  double best = 0;
  for (int attempt = 0; attempt < 5; ++attempt) {
    const double start = omp_get_wtime();
#pragma omp parallel num_threads(threads)
    {
      Vec sums[kChains], a = splat(start), b = splat(1e-9f * threads);
      for (int i = 0; i < kChains; ++i) sums[i] = splat(i);
      for (int step = 0; step < kSteps; ++step) {
        asm volatile("" : "+x"(a));  // Or the product would be hoisted.
        _Pragma("GCC unroll 32") for (Vec& sum : sums) sum = multiply_add(T{}, a, b, sum);
      }
      for (const Vec& sum : sums) asm volatile("" : : "m"(sum));
    }
    const double flops = 2.0 * threads * kSteps * kChains * kLanes * (4 / sizeof(T));
    best = topofast::greater(best, flops / (omp_get_wtime() - start) / 1e9);
  }
  return best;
}

int main(int, char** arguments) {
  std::printf("float32 %f\n", peak<float>(std::atoi(arguments[1])));
#ifdef __AVX512BF16__
  std::printf("bfloat16 %f\n", peak<topofast::BFloat16>(std::atoi(arguments[1])));
#endif
}
