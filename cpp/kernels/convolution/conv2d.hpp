// Two-dimensional cross-correlation:
//
//   out[n][l][y][x] = sum over c, i, j of filters[l][c][i][j] input[n][c][y + i][x + j]
#pragma once

#include "kernels/base/geometry.hpp"

namespace pcanet {

// If `same` is true, the input is padded with zeros so that the output has the same size.
template <class T>
void Conv2d(const T* input, TensorShape shape, const T* filters, TensorShape bank, bool same,
            T* output, int n_threads);

}  // namespace pcanet
