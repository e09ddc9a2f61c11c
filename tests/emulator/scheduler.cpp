#include "scheduler.h"

#include <sys/mman.h>
#include <ucontext.h>

#include <cstdlib>
#include <mutex>
#include <stdexcept>
#include <string>

#include "fragments.h"

#ifdef WITH_ASAN
#include <sanitizer/asan_interface.h>
#endif
#ifdef WITH_TSAN
#include <sanitizer/tsan_interface.h>
#endif

namespace emulator {
namespace {

constexpr int kMostThreads = 256;
constexpr size_t kStackBytes = 256 << 10, kSharedRoom = 256 << 10;

// Tells TSan that what came before a `publish` happens before what follows an `observe`. Nothing
// else orders two fibres in its eyes, however they happened to take turns.
#ifdef WITH_TSAN
void publish(void* token) { __tsan_release(token); }
void observe(void* token) { __tsan_acquire(token); }
#else
void publish(void*) {}
void observe(void*) {}
#endif

struct Barrier {
  int arrived;
  unsigned round;
  char tokens[2];  // By round, since a fast thread reaches the next before a slow one has woken.
};

enum class Instruction { kShuffle, kLoadMatrices, kMultiply };

struct Warp {
  Barrier barrier;
  Instruction instruction;
  uint32_t given[2][32][10];  // By round, for the same reason.
  float sums[16][8];
};

struct Fibre {
  void* registers[5];
  const void* stack;
  size_t stack_bytes;
  void* sanitizer;
  const Barrier* awaited;
  unsigned awaited_round;
  bool started, finished;
  Thread thread;
};

// Blocks take turns on two multiprocessors that share no fibre and no shared memory. To TSan,
// neighbouring blocks then run at once, and a race between them shows.
struct Multiprocessor {
  Fibre fibres[kMostThreads];
  Warp warps[kMostThreads / 32];
  Barrier barrier;
  char* shared;
  unsigned blocks_run;
  char tokens[2];
};

Multiprocessor multiprocessors[2], *here;
Fibre host, *current;
int block_threads;
void (*job)(const void*);
const void* job_arguments;
const char* failure;
char launch_token, finish_token;

char* map(size_t bytes) {
  constexpr size_t kGuard = 4096;
  char* start = static_cast<char*>(
      mmap(nullptr, bytes + kGuard, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  mprotect(start, kGuard, PROT_NONE);
  return start + kGuard;
}

void fibre_main();

__attribute__((noinline)) void resume(Fibre& fibre) {
  if (fibre.started) __builtin_longjmp(fibre.registers, 1);
  fibre.started = true;
  static ucontext_t entry;
  getcontext(&entry);
  entry.uc_stack.ss_sp = const_cast<void*>(fibre.stack);
  entry.uc_stack.ss_size = fibre.stack_bytes;
  makecontext(&entry, fibre_main, 0);
  setcontext(&entry);
}

// The builtins save three registers, where swapcontext would make a system call.
__attribute__((noinline)) void switch_to(Fibre& next) {
  [[maybe_unused]] void* fake_stack;
  Fibre& me = *current;
  current = &next;
#ifdef WITH_ASAN
  __sanitizer_start_switch_fiber(&fake_stack, next.stack, next.stack_bytes);
#endif
#ifdef WITH_TSAN
  __tsan_switch_to_fiber(next.sanitizer, __tsan_switch_to_fiber_no_sync);
#endif
  if (!__builtin_setjmp(me.registers)) resume(next);
#ifdef WITH_ASAN
  const bool from_host = current != &host;
  __sanitizer_finish_switch_fiber(fake_stack, from_host ? &host.stack : nullptr,
                                  from_host ? &host.stack_bytes : nullptr);
#endif
}

void fibre_main() {
#ifdef WITH_ASAN
  __sanitizer_finish_switch_fiber(nullptr, &host.stack, &host.stack_bytes);
#endif
  for (;;) {
    observe(&launch_token);
    observe(here->tokens + here->blocks_run % 2);
    job(job_arguments);
    publish(here->tokens + (here->blocks_run + 1) % 2);
    publish(&finish_token);
    current->finished = true;
    switch_to(host);
  }
}

void wait(Barrier& barrier, int expected) {
  if (++barrier.arrived == expected) {
    barrier.arrived = 0;
    ++barrier.round;
    return;
  }
  current->awaited = &barrier;
  current->awaited_round = barrier.round;
  switch_to(host);
}

int lane() { return current->thread.index.x % 32; }
Warp& own_warp() { return here->warps[current->thread.index.x / 32]; }

// Shows `count` words to the whole warp. The last lane to come calls `finally` before all go on.
template <class Finally>
auto& meet(Instruction instruction, const uint32_t* words, int count, Finally finally) {
  Warp& warp = own_warp();
  if (warp.barrier.arrived && warp.instruction != instruction) fail("a warp's lanes have diverged");
  warp.instruction = instruction;
  auto& given = warp.given[warp.barrier.round % 2];
  for (int i = 0; i < count; ++i) given[lane()][i] = words[i];
  if (warp.barrier.arrived == 31) finally(given);
  wait(warp.barrier, 32);
  return given;
}

template <class To, class From>
To bit_cast(From from) {
  return __builtin_bit_cast(To, from);
}

float decode(Operands operands, uint32_t word, int half) {
  if (operands == Operands::kTf32) return half ? 0 : bit_cast<float>(word & 0xffffe000);
  const uint16_t bits = word >> 16 * half;
  return operands == Operands::kFloat16 ? float(bit_cast<_Float16>(bits))
                                        : bit_cast<float>(uint32_t(bits) << 16);
}

// Tensor cores multiply exactly, and round their sum toward zero.
float truncate(double value) {
  const float nearest = float(value);
  return __builtin_fabs(nearest) > __builtin_fabs(value)
             ? bit_cast<float>(bit_cast<uint32_t>(nearest) - 1)
             : nearest;
}

void multiply_fragments(Operands operands, const uint32_t (&given)[32][10], float (&sums)[16][8]) {
  double a[2][8][16], b[2][8][8], exact[16][8];
  const int halves = operands == Operands::kTf32 ? 1 : 2;
  for (int lane = 0; lane < 32; ++lane) {
    for (int reg = 0; reg < 4; ++reg) {
      const Element in_a = a_element(lane, reg), in_b = b_element(lane, reg),
                    sum = sum_element(lane, reg);
      exact[sum.row][sum.column] = bit_cast<float>(given[lane][6 + reg]);
      for (int half = 0; half < halves; ++half) {
        a[half][in_a.column][in_a.row] = decode(operands, given[lane][reg], half);
        if (reg < 2) b[half][in_b.row][in_b.column] = decode(operands, given[lane][4 + reg], half);
      }
    }
  }
  for (int row = 0; row < 16; ++row) {
    for (int k = 0; k < 8 * halves; ++k) {
      for (int n = 0; n < 8; ++n) exact[row][n] += a[k / 8][k % 8][row] * b[k / 8][k % 8][n];
    }
    for (int n = 0; n < 8; ++n) sums[row][n] = truncate(exact[row][n]);
  }
}

// Forward, backward, or shuffled anew on every call.
class Order {
 public:
  Order() {
    const char* setting = std::getenv("TOPOFAST_EMULATOR_ORDER");
    state_ = kind_ = setting ? std::atoi(setting) : 0;
  }

  void fill(int* indices, int count) {
    for (int i = 0; i < count; ++i) {
      indices[i] = kind_ == 1 ? count - 1 - i : i;
      if (kind_ < 2) continue;
      state_ = state_ * 6364136223846793005u + 1442695040888963407u;
      const int other = (state_ >> 33) % (i + 1);
      indices[i] = indices[other];
      indices[other] = i;
    }
  }

  int64_t block(int64_t i, int64_t count) const { return kind_ % 2 ? count - 1 - i : i; }

 private:
  int kind_;
  uint64_t state_;
};

void prepare(Fibre& fibre) {
  if (!fibre.stack) fibre.stack = map(fibre.stack_bytes = kStackBytes);
#ifdef WITH_TSAN
  if (!fibre.sanitizer) fibre.sanitizer = __tsan_create_fiber(0);
#endif
#ifdef WITH_ASAN
  if (!fibre.started) __asan_unpoison_memory_region(fibre.stack, kStackBytes);
#endif
  fibre.finished = false;
  fibre.awaited = nullptr;
}

// A warp runs as far ahead of the others as barriers let it, which is the hardest case for a
// kernel.
void run_block(Order& order) {
  const int warps = block_threads / 32;
  for (int running = block_threads; running && !failure;) {
    int warp_order[kMostThreads / 32], lane_order[32];
    order.fill(warp_order, warps);
    order.fill(lane_order, 32);
    bool any_moved = false;
    for (int w = 0; w < warps; ++w) {
      for (bool moved = true; moved;) {
        moved = false;
        for (const int lane : lane_order) {
          Fibre& fibre = here->fibres[32 * warp_order[w] + lane];
          if (fibre.finished || (fibre.awaited && fibre.awaited->round == fibre.awaited_round))
            continue;
          fibre.awaited = nullptr;
          switch_to(fibre);
          if (failure) return;
          running -= fibre.finished;
          moved = any_moved = true;
        }
      }
    }
    if (!any_moved) failure = "deadlock: some threads never reach a barrier that others wait at";
  }
}

}  // namespace

Thread& self() { return current->thread; }

void run(dim3 grid, int threads, int shared_bytes, void (*kernel)(const void*),
         const void* arguments) {
  static std::mutex one_launch_at_a_time;
  const std::lock_guard lock(one_launch_at_a_time);
  if (threads % 32 || threads > kMostThreads)
    throw std::runtime_error("emulator: no such block size");
  job = kernel, job_arguments = arguments, block_threads = threads, failure = nullptr;
  host.started = true;
  current = &host;
#ifdef WITH_TSAN
  host.sanitizer = __tsan_get_current_fiber();
#endif
  publish(&launch_token);

  Order order;
  const int64_t blocks = int64_t(grid.x) * grid.y;
  for (int64_t i = 0; i < blocks && !failure; ++i) {
    const int64_t block = order.block(i, blocks);
    here = multiprocessors + i % 2;
    if (!here->shared) here->shared = map(kSharedRoom);
#ifdef WITH_ASAN
    __asan_unpoison_memory_region(here->shared, shared_bytes);
    __asan_poison_memory_region(here->shared + shared_bytes, kSharedRoom - shared_bytes);
#endif
    for (int byte = 0; byte < shared_bytes; ++byte) here->shared[byte] = -1;  // NaN, in every type.
    here->barrier.arrived = 0;
    for (Warp& warp : here->warps) warp.barrier.arrived = 0;
    for (int t = 0; t < threads; ++t) {
      prepare(here->fibres[t]);
      Thread& thread = here->fibres[t].thread;
      thread.index = {t, 0, 0}, thread.block = {block % grid.x, block / grid.x, 0};
      thread.block_size = threads, thread.grid_size = grid;
      thread.shared = here->shared, thread.shared_bytes = shared_bytes;
      thread.pending = thread.group = 0;
    }
    run_block(order);
    ++here->blocks_run;
  }
  observe(&finish_token);
  if (!failure) return;
  for (Fibre& fibre : here->fibres) fibre.started = false;  // They are stuck inside the kernel.
  throw std::runtime_error(std::string("emulator: ") + failure);
}

void fail(const char* why) {
  failure = why;
  for (;;) switch_to(host);
}

void block_barrier() {
  char* const token = here->barrier.tokens + here->barrier.round % 2;
  publish(token);
  wait(here->barrier, block_threads);
  observe(token);
}

uint32_t shuffle_xor(uint32_t word, int mask) {
  return meet(Instruction::kShuffle, &word, 1, [](auto&) {})[lane() ^ mask][0];
}

void deal_matrices(uint32_t (&words)[4]) {
  const auto& rows = meet(Instruction::kLoadMatrices, words, 4, [](auto&) {});
  for (int reg = 0; reg < 4; ++reg) {
    const Element element = loaded_element(lane(), reg);
    words[reg] = rows[element.row][element.column];
  }
}

void multiply(Operands operands, float (&sums)[4], const uint32_t (&a)[4], uint32_t b0,
              uint32_t b1) {
  uint32_t words[10] = {a[0], a[1], a[2], a[3], b0, b1};
  for (int reg = 0; reg < 4; ++reg) words[6 + reg] = bit_cast<uint32_t>(sums[reg]);
  Warp& warp = own_warp();
  meet(Instruction::kMultiply, words, 10,
       [&](auto& given) { multiply_fragments(operands, given, warp.sums); });
  for (int reg = 0; reg < 4; ++reg) {
    const Element element = sum_element(lane(), reg);
    sums[reg] = warp.sums[element.row][element.column];
  }
}

}  // namespace emulator
