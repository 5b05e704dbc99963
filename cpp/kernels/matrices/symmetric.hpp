// Small symmetric matrices, stored in full with each row padded to whole vectors.
#pragma once

#include "kernels/gemm/tile_product.hpp"

namespace pcanet {

// Returns the row pitch, which is also the number of stored rows. Entries past `side` are 0.
template <class T>
constexpr Index ComputeSquarePitch(Index side) {
  return RoundUp(side, kLanes<T>);
}

// Adds v v^T to the lower triangle of `matrix` for each v = values + offsets[k], k < count. Each v
// must be readable for a whole row pitch.
template <class T>
PCANET_NOINLINE void AddOuterProducts(const T* values, const Index* offsets, Index count,
                                      Index side, T* matrix) {
  const Index pitch = ComputeSquarePitch<T>(side);
  const Index step = std::max<Index>(16, 16384 / (pitch * Index(sizeof(T))));  // fits the L1 cache
  for (Index first = 0; first < count; first += step) {
    const ListedOffsets chunk_offsets = {offsets + first};
    const TileProduct<T, ListedOffsets, ListedOffsets> product = {
        values, 1, chunk_offsets, values, chunk_offsets, std::min(step, count - first)};
    product.ComputeTiles(side, side, true, [=](Index i, Index j, Vec<T> sums) PCANET_INLINE {
      Store(matrix + i * pitch + j, Load(matrix + i * pitch + j) + sums);
    });
  }
}

// Copies the lanes x lanes blocks below the diagonal to the upper triangle. The blocks on the
// diagonal must already be complete.
template <class T>
PCANET_NOINLINE void MirrorLowerTriangle(T* matrix, Index pitch) {
  constexpr Index N = kLanes<T>;
  for (Index top = N; top < pitch; top += N) {
    for (Index left = 0; left < top; left += N) {
      std::array<Vec<T>, N> block;
      for (Index i = 0; i < N; ++i) block[i] = Load(matrix + (top + i) * pitch + left);
      Transpose(block);
      for (Index i = 0; i < N; ++i) Store(matrix + (left + i) * pitch + top, block[i]);
    }
  }
}

}  // namespace pcanet
