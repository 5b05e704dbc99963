// Histograms of blocks that have far fewer pixels than bins, computed by sorting their codes.
//
// With one block in each vector lane, a sorting network needs no branches.
#pragma once

#include <vector>

#include "blocks.hpp"
#include "kernels/base/buffer.hpp"
#include "kernels/simd/simd.hpp"

namespace pcanet {

template <class Code>
class BlockSorter {
  static constexpr Index N = kLanes<Code>;

 public:
  explicit BlockSorter(const BlockGrid& grid) : grid_(grid), codes_(grid.block.area() * N) {
    // Batcher's merge exchange, which sorts any number of values.
    const auto n = int32_t(grid.block.area()), top = int32_t(std::bit_ceil(uint32_t(n)) / 2);
    for (int32_t p = top; p > 0; p /= 2) {
      for (int32_t q = top, r = 0, distance = p; q >= p; distance = q - p, q /= 2, r = p) {
        for (int32_t i = 0; i + distance < n; ++i) {
          if ((i & p) == r) comparators_.push_back({i * int32_t(N), (i + distance) * int32_t(N)});
        }
      }
    }
  }

  // For each code that occurs in a block, in ascending order, writes the column (index of the block
  // in `blocks`) * step + code and its count. Returns the number of entries.
  Index CountCodes(const Code* map, Region blocks, Index step, uint32_t* __restrict columns,
                   uint32_t* __restrict counts) {
    const Index n_blocks = blocks.size().area(), area = grid_.block.area();
    Index size = 0;
    for (Index first = 0; first < n_blocks; first += N) {
      const Index n_lanes = std::min(N, n_blocks - first);
      GatherCodes(map, blocks, first, n_lanes);
      Code* const codes = codes_.data();
      for (const auto [low, high] : comparators_) {
        const Vec<Code> a = Load(codes + low), b = Load(codes + high);
        Store(codes + low, Min(a, b));
        Store(codes + high, Max(a, b));
      }
      for (Index lane = 0; lane < n_lanes; ++lane) {
        // Each pixel overwrites the entry of its run of equal codes, which leaves the end index of
        // the run.
        const auto base = uint32_t((first + lane) * step);
        const Index begin = size;
        Code previous = codes[lane];
#pragma GCC unroll 4
        for (Index i = 0; i < area; ++i) {
          const Code code = codes[i * N + lane];
          size += code != std::exchange(previous, code);
          columns[size] = base + code, counts[size] = uint32_t(i + 1);
        }
        ++size;
        for (Index i = size - 1; i > begin; --i) counts[i] -= counts[i - 1];
      }
    }
    return size;
  }

 private:
  void GatherCodes(const Code* map, Region blocks, Index first, Index n_lanes) {
    const Index pitch = grid_.map.width;
    const Size block = grid_.block;
    Index corners[N], row = blocks.top + first / blocks.width(),
                      column = blocks.left + first % blocks.width();
    for (Index lane = 0; lane < n_lanes; ++lane) {
      corners[lane] = grid_.tops[row] * pitch + grid_.lefts[column];
      if (++column == blocks.right) column = blocks.left, ++row;
    }
    Code* __restrict out = codes_.data();
    for (Index y = 0; y < block.height; ++y) {
      for (Index x = 0; x < block.width; ++x, out += N) {
#pragma GCC unroll 8
        for (Index lane = 0; lane < n_lanes; ++lane) out[lane] = map[corners[lane] + y * pitch + x];
      }
    }
  }

  const BlockGrid& grid_;
  Buffer<Code> codes_;  // (pixel, lane)
  std::vector<std::array<int32_t, 2>> comparators_;
};

}  // namespace pcanet
