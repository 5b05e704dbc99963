// Matrix products in which each output row is independent of the other rows and of the thread
// count.
#pragma once

#include "kernels/base/index.hpp"

namespace pcanet {

// A contiguous matrix in row-major or column-major order.
template <class T>
struct MatrixView {
  const T* values;
  Index n_rows, n_columns;
  bool is_column_major = false;

  const T* at(Index i, Index j) const {
    return values + (is_column_major ? j * n_rows + i : i * n_columns + j);
  }
  MatrixView Transpose() const { return {values, n_columns, n_rows, !is_column_major}; }
};

// Writes left * right to the (left.n_rows, right.n_columns) array `out`, or adds it if `accumulate`
// is true.
template <class Value, class Real>
void MultiplyMatrices(MatrixView<Value> left, MatrixView<Real> right, bool accumulate, Real* out,
                      int n_threads);

// Like MultiplyMatrices, for a `left` matrix that consists mostly of zeros.
void MultiplySparseLeft(MatrixView<float> left, MatrixView<float> right, bool accumulate,
                        float* out, int n_threads);

}  // namespace pcanet
