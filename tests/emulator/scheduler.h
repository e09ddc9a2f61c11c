// Runs a CUDA grid on the CPU: a fibre for each thread, and one block at a time.
#pragma once

#include <cstddef>
#include <cstdint>

struct dim3 {
  unsigned x, y, z;
  constexpr dim3(int64_t x = 1, int64_t y = 1, int64_t z = 1) : x(x), y(y), z(z) {}
};

namespace emulator {

// A copy that cp.async has begun.
struct Copy {
  void* target;
  const void* source;  // Null for zeros.
  int group;
};

// What a CUDA thread can see of itself. Only that thread touches it.
struct Thread {
  dim3 index, block, block_size, grid_size;
  char* shared;
  size_t shared_bytes;
  Copy copies[64];
  int pending, group;
};

Thread& self();

// TOPOFAST_EMULATOR_ORDER is 0 to run threads in order, 1 in reverse, or the seed of a shuffle.
// Throws if a thread called `fail`, or if threads wait for each other forever.
void run(dim3 grid, int threads, int shared_bytes, void (*kernel)(const void*),
         const void* arguments);

[[noreturn]] void fail(const char* why);

void block_barrier();

// The warp-wide instructions. All 32 lanes must reach the same one. None of them orders memory.
enum class Operands { kBFloat16, kFloat16, kTf32 };
uint32_t shuffle_xor(uint32_t word, int mask);
void deal_matrices(uint32_t (&words)[4]);  // In: this lane's row. Out: its word of each matrix.
void multiply(Operands, float (&sums)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1);

}  // namespace emulator
