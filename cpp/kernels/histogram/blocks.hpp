// The positions of the histogram blocks in a code map.
#pragma once

#include <vector>

#include "kernels/base/geometry.hpp"

namespace pcanet {

struct BlockGrid {
  Size map, block;
  std::vector<Index> tops, lefts;  // ascending

  Size count() const { return {std::ssize(tops), std::ssize(lefts)}; }
};

// Calls body(Count{}) with the narrowest unsigned type that can count a block's pixels.
template <class Body>
auto DispatchCountType(Size block, Body body) {
  if (block.area() <= UINT8_MAX) return body(uint8_t{});
  if (block.area() <= UINT16_MAX) return body(uint16_t{});
  return body(uint32_t{});
}

// Returns the number of block rows per task, so that `n_maps` maps give each thread about two
// tasks.
inline Index GetBlockRowsPerTask(const BlockGrid& grid, Index n_maps, int n_threads) {
  const Index bands = n_threads == 1 ? 1 : CeilDiv(2 * n_threads, n_maps);
  return CeilDiv(grid.count().height, bands);
}

}  // namespace pcanet
