// Square roots of small positive semidefinite matrices, by the scaled Newton-Schulz iteration.
//
// Starting from Y = M / |M| and Z = I, each step sets T = a (3 I - a^2 Z Y) / 2, Y <- Y T and Z <-
// T Z. The root x of an eigenvalue, as a fraction of its limit, becomes a x (3 - a^2 x^2) / 2. For
// roots in [l, 1], a^2 = 3 / (1 + l + l^2) maximizes the growth of l: up to 2.6 times, compared
// with 1.5 for a = 1. Roots below the initial l are underestimated, which makes the function smooth
// at 0.
#pragma once

#include <vector>

#include "kernels/base/buffer.hpp"

namespace pcanet {

struct RootAccuracy {
  double min_root;   // the smallest accurate root, as a fraction of sqrt |M|
  double tolerance;  // the maximum relative error of the roots above min_root
};

// Holds the iteration schedule and the scratch memory of one thread, for one matrix size.
template <class T>
class SquareRootSolver {
 public:
  SquareRootSolver(Index side, RootAccuracy accuracy);

  // Returns the square root of `matrix`, valid until the next call. The rows of both are
  // ComputeSquarePitch<T>(side) values apart.
  const T* ComputeRoot(const T* matrix);

 private:
  // Sets out = factor * left * right.
  void MultiplyMatrices(const T* left, const T* right, T factor, T* out) const;

  const Index side_, pitch_;
  std::vector<double> gains_;  // a, for each step
  Buffer<T> y_, z_, t_, next_;
};

// Computes the square root of each symmetric matrix in `matrices` (count, side, side), reading its
// lower triangle.
template <class T>
void ComputeSquareRoots(const T* matrices, Index count, Index side, RootAccuracy accuracy, T* out,
                        int n_threads);

}  // namespace pcanet
