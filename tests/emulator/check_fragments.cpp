// Holds the emulator's fragment layouts against NVIDIA's own, in CuTe. Prints what disagrees.
#include <cstdio>
#include <cute/atom/copy_traits_sm75.hpp>
#include <cute/atom/mma_traits_sm80.hpp>

#include "fragments.h"

namespace {

int checked = 0, wrong = 0;

void expect(const char* what, int lane, int value, int theirs, int ours) {
  ++checked;
  if (theirs == ours) return;
  ++wrong;
  std::printf("%s, lane %d, value %d: CuTe has %d, the emulator %d\n", what, lane, value, theirs,
              ours);
}

// CuTe maps (lane, value) to a column-major index into (M, K), (N, K) and (M, N).
template <class Instruction, int kPerWord>
void check_mma() {
  using Traits = cute::MMA_Traits<Instruction>;
  for (int lane = 0; lane < 32; ++lane) {
    for (int value = 0; value < 4 * kPerWord; ++value) {
      const int reg = value / kPerWord, half = value % kPerWord;
      const auto a = emulator::a_element(lane, reg), b = emulator::b_element(lane, reg);
      expect("A", lane, value, typename Traits::ALayout{}(lane, value),
             a.row + 16 * (a.column * kPerWord + half));
      if (reg >= 2) continue;
      expect("B", lane, value, typename Traits::BLayout{}(lane, value),
             b.column + 8 * (b.row * kPerWord + half));
    }
    for (int reg = 0; reg < 4; ++reg) {
      const auto sum = emulator::sum_element(lane, reg);
      expect("C", lane, reg, typename Traits::CLayout{}(lane, reg), sum.row + 16 * sum.column);
    }
  }
}

// Both sides of a copy map (lane, bit) to one numbering of the bits that it moves.
void check_ldmatrix() {
  using Traits = cute::Copy_Traits<cute::SM75_U32x4_LDSM_N>;
  for (int lane = 0; lane < 32; ++lane) {
    for (int reg = 0; reg < 4; ++reg) {
      const auto source = emulator::loaded_element(lane, reg);
      expect("ldmatrix", lane, reg, Traits::DstLayout{}(lane, 32 * reg),
             Traits::SrcLayout{}(source.row, 32 * source.column));
    }
  }
}

}  // namespace

int main() {
  check_mma<cute::SM80_16x8x16_F32BF16BF16F32_TN, 2>();
  check_mma<cute::SM80_16x8x16_F32F16F16F32_TN, 2>();
  check_mma<cute::SM80_16x8x8_F32TF32TF32F32_TN, 1>();
  check_ldmatrix();
  std::printf("%d checked, %d wrong\n", checked, wrong);
  return wrong != 0;
}
