// Which element of a matrix a lane holds in which register, from the PTX manual's sections on
// mma.m16n8k8, mma.m16n8k16 and ldmatrix. check_fragments.cpp holds these against CuTe.
//
// Along k they count 32-bit words, which makes them the same for TF32 and for the half types.
#pragma once

namespace emulator {

struct Element {
  int row, column;
};

// A is 16 rows by 8 words.
constexpr Element a_element(int lane, int reg) {
  return {lane / 4 + reg % 2 * 8, lane % 4 + reg / 2 * 4};
}

// B is 8 words by 8 columns.
constexpr Element b_element(int lane, int reg) { return {lane % 4 + reg * 4, lane / 4}; }

// The sums are 16 rows by 8 columns.
constexpr Element sum_element(int lane, int reg) {
  return {lane / 4 + reg / 2 * 8, lane % 4 * 2 + reg % 2};
}

// ldmatrix.x4 reads 32 rows of 4 words, one named by each lane.
constexpr Element loaded_element(int lane, int reg) { return {reg * 8 + lane / 4, lane % 4}; }

}  // namespace emulator
