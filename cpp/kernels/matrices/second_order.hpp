// Second-order pooling: the mean of v v^T over the pixels of a cell, where v holds the channels.
#pragma once

#include "kernels/base/geometry.hpp"

namespace pcanet {

// Returns cell `index`, in row-major order, of a `grid` over `map`. Neighboring cells overlap by
// one pixel where a side is not divisible by the grid.
inline Region GetCellRegion(Size map, Size grid, Index index) {
  const Index i = index / grid.width, j = index % grid.width;
  return {i * map.height / grid.height, CeilDiv((i + 1) * map.height, grid.height),
          j * map.width / grid.width, CeilDiv((j + 1) * map.width, grid.width)};
}

// Maps (count, channels, height, width) `input` to (count, cells, channels, channels) `output`.
template <class Pixel, class T>
void SecondOrderPool(const Pixel* input, TensorShape shape, Size grid, T* output, int n_threads);

}  // namespace pcanet
