// A small pipelined kernel with one fault planted in it, to show that the emulator catches each.
//
//   faults NAME     exits 0 if the result is right and nothing objected. The name "none" has no
//   fault.
#include <cstdio>
#include <string>
#include <vector>

#include "common/product.cuh"

namespace topofast::cuda {
namespace {

constexpr int kRows = 16, kChunk = 32, kChunks = 4, kStride = kChunk + kSkew<float>, kBlocks = 2;
constexpr int kDepth = kChunks * kChunk, kWidth = kWarps * kPad;
constexpr int kSharedBytes = 2 * kRows * kStride * sizeof(float);

std::string planted;
bool fault(const char* name) { return planted == name; }

// y = x times a matrix of ones, and `total` counts the blocks.
__global__ void kernel(const float* x, const float* ones, float* y, float* total) {
  float* const buffers = reinterpret_cast<float*>(shared_memory());
  const auto buffer = [&](int chunk) { return buffers + chunk % 2 * kRows * kStride; };
  const auto fetch = [&](int chunk) {
    const float* source =
        x + blockIdx.x * kRows * kDepth + chunk * kChunk + fault("misaligned-copy");
    if (chunk < kChunks && !(chunk == 0 && fault("uninitialised-shared"))) {
      copy_rows_async<kRows>(buffer(chunk), kStride, source, kDepth, kRows, kChunk, kChunk);
    }
    commit_copies();
  };

  WarpProduct<float, 1> product(warp(), kWarps, kWidth);
  fetch(0);
  for (int chunk = 0; chunk < kChunks; ++chunk) {
    fetch(chunk + 1);
    if (!fault("no-wait")) wait_for_copies<1>();
    if (!fault("no-barrier-before") && !(fault("divergent-barrier") && warp() == 0))
      __syncthreads();
    if (fault("divergent-warp") && lane() == 0) sum_over_warp(0);
    product.add(buffer(chunk) + 2 * fault("misaligned-matrix"), kStride, ones, kDepth,
                chunk * kChunk, kChunk);
    if (!fault("no-barrier-after")) __syncthreads();
  }
  product.finish([&](int row, int column, float4 upper, float4 lower) {
    float* const target = y + (blockIdx.x * kRows + row) * kWidth + column;
    store(target, upper);
    store(target + 8 * kWidth, lower);
  });

  if (threadIdx.x) return;
  if (fault("past-shared")) buffers[kSharedBytes / 4] = 0;
  if (fault("past-global")) y[kBlocks * kRows * kWidth] = 0;
  if (fault("misaligned-vector") && load(x + 1).x < 0) *total = -1;
  if (fault("no-atomic")) {
    *total += 1;
  } else {
    atomicAdd(total, 1);
  }
}

bool result_is_right() {
  std::vector<float> x(kBlocks * kRows * kDepth), ones(kDepth * kWidth, 1),
      y(kBlocks * kRows * kWidth);
  for (size_t i = 0; i < x.size(); ++i) x[i] = i % 251;
  float total = 0;
  const int shared_bytes = fault("too-much-shared") ? 228 << 10 : kSharedBytes;
  launch(Context{}, kernel, kBlocks, kThreads, shared_bytes, x.data(), ones.data(), y.data(),
         &total);
  bool right = total == kBlocks;
  for (size_t i = 0; i < y.size(); ++i) {
    float sum = 0;
    for (int k = 0; k < kDepth; ++k) sum += x[i / kWidth * kDepth + k];
    right &= y[i] == sum;
  }
  return right;
}

}  // namespace
}  // namespace topofast::cuda

int main(int count, char** arguments) {
  topofast::cuda::planted = count > 1 ? arguments[1] : "none";
  try {
    if (topofast::cuda::result_is_right()) return 0;
    std::fputs("wrong result\n", stderr);
  } catch (const std::runtime_error& error) {
    std::fprintf(stderr, "%s\n", error.what());
  }
  return 1;
}
