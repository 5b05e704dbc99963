// Products of small matrices on the register tile, vectorized along the columns of the result.
//
// A channels-last convolution is such a product: (pixels, taps) times (taps, filters).
#pragma once

#include "register_tile.hpp"

namespace pcanet {

// out[i][j] = sum over k < depth of left[i * left_pitch + left_offset(k)] right[right_offset(k) +
// j]
template <class T, class LeftOffset, class RightOffset>
struct TileProduct {
  const T* left;
  Index left_pitch;
  LeftOffset left_offset;
  const T* right;
  RightOffset right_offset;
  Index depth;

  // Calls store(i, j, sums) for each row i < n_rows and each vector of columns that starts at j <
  // n_columns. With `lower_only`, most vectors above the diagonal are skipped.
  template <class StoreSums>
  void ComputeTiles(Index n_rows, Index n_columns, bool lower_only, StoreSums store) const {
    const Index n_vectors = CeilDiv(n_columns, kLanes<T>);
    for (Index n_panels = CeilDiv(n_vectors, kTilePositions), first = 0; n_panels > 0; --n_panels) {
      const Index panel_size = CeilDiv(n_vectors - first, n_panels), column = first * kLanes<T>;
      const Index top = lower_only ? column : 0;
      if (panel_size == 1) ComputePanel<1>(top, n_rows, column, store);
      if (panel_size == 2) ComputePanel<2>(top, n_rows, column, store);
      if (panel_size == 3) ComputePanel<3>(top, n_rows, column, store);
      first += panel_size;
    }
  }

 private:
  template <int kVectors, class StoreSums>
  PCANET_NOINLINE void ComputePanel(Index row, Index end, Index column, StoreSums store) const {
    constexpr int kRows = std::min(8, kTilePositions * kTileFilters / kVectors);
    for (; row + kRows <= end; row += kRows) ComputeTile<kVectors, kRows>(row, column, store);
    for (; row + 4 <= end; row += 4) ComputeTile<kVectors, 4>(row, column, store);
    for (; row + 2 <= end; row += 2) ComputeTile<kVectors, 2>(row, column, store);
    if (row < end) ComputeTile<kVectors, 1>(row, column, store);
  }

  template <int kVectors, int kRows, class StoreSums>
  PCANET_INLINE void ComputeTile(Index row, Index column, StoreSums store) const {
    const Index pitch = left_pitch;
    const T *left_rows = left + row * pitch, *vectors[kVectors];
    for (int v = 0; v < kVectors; ++v) vectors[v] = right + column + v * kLanes<T>;
    RegisterTile<T, kRows, kVectors> tile;
    for (Index k = 0; k < depth; ++k) {
      const T* factors = left_rows + left_offset(k);
      tile.AddOuterProduct(vectors, right_offset(k),
                           [=](int i) PCANET_INLINE { return Broadcast(factors[i * pitch]); });
    }
    tile.ForEach([&](int v, int i)
                     PCANET_INLINE { store(row + i, column + v * kLanes<T>, tile.sums[v][i]); });
  }
};

// Offsets that are evenly spaced, and offsets that are read from a table.
struct StridedOffsets {
  Index step;
  Index operator()(Index k) const { return k * step; }
};
struct ListedOffsets {
  const Index* offsets;
  Index operator()(Index k) const { return offsets[k]; }
};

// Stores the results of a product in rows that are `pitch` values apart and padded to whole
// vectors.
template <class T>
struct RowMajorStore {
  T* out;
  Index pitch;
  PCANET_INLINE void operator()(Index i, Index j, Vec<T> sums) const {
    Store(out + i * pitch + j, sums);
  }
};

}  // namespace pcanet
