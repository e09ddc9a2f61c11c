// laplacian: the energy mean |L d|^2 of offsets d, and its gradient 2 L'L d / count, in one call.
// topofast/reference/laplacian.py is the specification.
//
// L = I - D^-1 A is not symmetric, but A is. With s = D^-1 L d, the gradient is (D - A) s times
// 2 / count. Both passes then gather through the same indices and read no values, which is a fifth
// of the bytes of L and L'. Sums have a fixed order, so results repeat bit for bit.
#pragma once

#include "cheb_conv/cheb_conv.h"

namespace topofast {

struct Laplacian {
  Csr neighbours;        // Symmetric. Its values are not read.
  const float* offsets;  // (batch, vertices, channels), not empty
  float* energy;         // One number.
  float* gradient;       // Like the offsets.
  int64_t batch;
  int channels;

  TF_INLINE int64_t rows() const { return batch * neighbours.rows; }
};

// The regularised solve of registration: (B + stiffness A'A) x = B targets, in three dimensions.
// A vertex's block of B is weight (grip I + (1 - grip) n n'), so with little grip it may slide
// along the surface.
//
// It is Chebyshev's iteration, not conjugate gradients. On a spectrum as dense as a mesh's they
// converge alike, and this one has no dot products: no reductions, and two passes a step.
struct Solve {
  Csr matrix, transpose;  // A, with a column for each vertex, and A'.
  const float* bounds;    // (vertices), at least each row's sum of |A'A|
  const float* weights;   // (vertices)
  const float* normals;   // (vertices, 3), of length 1 or 0
  const float* targets;   // (vertices, 3)
  float* x;               // (vertices, 3), the first guess and then the result
  float stiffness, grip;
  int steps;
  float lowest;  // The eigenvalues from here to 1, after preconditioning, are damped evenly.
};

struct SolveStep {
  Solve solve;
  SparseProduct pull;  // A' times A x
  float* velocity;     // (vertices, 3), not read in the first step, whose momentum is 0
  float momentum, gain;

  template <bool kFirst>
  TF_INLINE void update(int64_t vertex, const float* pulled) const {
    const float* const n = solve.normals + 3 * vertex;
    float* const x = solve.x + 3 * vertex;
    const float all_ways = solve.weights[vertex] * solve.grip;
    const float along = solve.weights[vertex] - all_ways;
    float gap[3], force[3], gap_along = 0, force_along = 0;
    TF_UNROLL
    for (int i = 0; i < 3; ++i) {
      gap[i] = solve.targets[3 * vertex + i] - x[i];
      gap_along += n[i] * gap[i];
    }
    TF_UNROLL
    for (int i = 0; i < 3; ++i) {
      force[i] = all_ways * gap[i] + along * gap_along * n[i] - solve.stiffness * pulled[i];
      force_along += n[i] * force[i];
    }
    // The preconditioner is diagonal I + along n n', which Sherman and Morrison invert.
    const float diagonal = all_ways + solve.stiffness * solve.bounds[vertex] + 1e-20f;
    const float rate = gain / diagonal, excess = along / (diagonal + along) * force_along;
    TF_UNROLL
    for (int i = 0; i < 3; ++i) {
      float& v = velocity[3 * vertex + i];
      v = rate * (force[i] - excess * n[i]) + (kFirst ? 0 : momentum * v);
      x[i] += v;
    }
  }
};

void solve(const Context& context, const Solve& call);

}  // namespace topofast
