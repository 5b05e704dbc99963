// The register tile of every convolution and matrix product: kPositions vectors of pixels times
// kFilters filters, with all sums in registers.
//
// A filter is a list of taps, each an offset from the output position and a weight. The tile is
// therefore independent of whether its lanes run along a row or across images, and the summation
// order is the same for both.
#pragma once

#include <algorithm>
#include <vector>

#include "kernels/simd/simd.hpp"

namespace pcanet {

inline constexpr int kTilePositions = 3;
inline constexpr int kTileFilters = kRegisterCount / 4;

template <class T>
struct Taps {
  const Index* offsets;
  const T* weights;  // (tap, filter)
  Index count, n_filters;
};

template <class T, int kFilters, int kPositions = kTilePositions>
struct RegisterTile {
  Vec<T> sums[kPositions][kFilters] = {};

  // Calls body(position, filter) with both loops unrolled, which keeps the sums in registers.
  template <class Body>
  PCANET_INLINE static void ForEach(Body body) {
#pragma GCC unroll 16
    for (int f = 0; f < kFilters; ++f) {
#pragma GCC unroll 8
      for (int p = 0; p < kPositions; ++p) body(p, f);
    }
  }

  // sums[p][f] += sum over taps t of weights[t][first_filter + f] inputs[p][offsets[t]]
  PCANET_INLINE void Correlate(const T* const* inputs, const Taps<T>& taps, Index first_filter) {
    const T* weights = taps.weights + first_filter;
    for (Index t = 0; t < taps.count; ++t, weights += taps.n_filters) {
      AddOuterProduct(inputs, taps.offsets[t],
                      [&](int f) PCANET_INLINE { return Broadcast(weights[f]); });
    }
  }

  // sums[p][f] += left[p][left_offset] right[f][right_offset], lane by lane
  PCANET_INLINE void AddProducts(const T* const* left, Index left_offset, const T* const* right,
                                 Index right_offset) {
    AddOuterProduct(left, left_offset,
                    [&](int f) PCANET_INLINE { return Load(right[f] + right_offset); });
  }

  // sums[p][f] += inputs[p][offset] factor(f)
  template <class GetFactor>
  PCANET_INLINE void AddOuterProduct(const T* const* inputs, Index offset, GetFactor get_factor) {
    Vec<T> pixels[kPositions];
#pragma GCC unroll 8
    for (int p = 0; p < kPositions; ++p) pixels[p] = Load(inputs[p] + offset);
    ForEach([&](int p, int f)
                PCANET_INLINE { sums[p][f] = Fma(pixels[p], get_factor(f), sums[p][f]); });
  }
};

// Splits [begin, end) into nearly equal groups of at most kTileFilters filters, and calls
// body.operator()<group size>(first filter) for each.
template <class Body>
void ForEachFilterGroup(Index begin, Index end, Body body) {
  for (Index n_groups = CeilDiv(end - begin, kTileFilters); n_groups > 0; --n_groups) {
    const Index size = CeilDiv(end - begin, n_groups);
    [&]<int... kSize>(std::integer_sequence<int, kSize...>) {
      ((size == kSize + 1 ? body.template operator()<kSize + 1>(begin) : void()), ...);
    }(std::make_integer_sequence<int, kTileFilters>());
    begin += size;
  }
}

// The rows of output positions, and the distances between rows in the input and the output.
struct OutputGrid {
  // `width` counts values, so it includes the interleaved images.
  Index height, width;
  Index input_pitch, output_pitch;
};

template <class T>
struct TilePositions {
  const T* inputs[kTilePositions];
  Index outputs[kTilePositions];
  Index remaining[kTilePositions];  // values left in the row
};

// Calls body(positions) for tiles that cover `grid`. A tile continues across the end of a row, and
// the last tile may repeat its last position.
template <class T, class Body>
PCANET_INLINE inline void ForEachTile(const T* input, const OutputGrid grid, Body body) {
  Index row = 0, column = 0;
  for (bool done = grid.height == 0; !done;) {
    TilePositions<T> positions;
#pragma GCC unroll 8
    for (int p = 0; p < kTilePositions; ++p) {
      positions.inputs[p] = input + row * grid.input_pitch + column;
      positions.outputs[p] = row * grid.output_pitch + column;
      positions.remaining[p] = grid.width - column;
      if (column + kLanes<T> < grid.width) {
        column += kLanes<T>;
      } else if (row + 1 < grid.height) {
        column = 0, ++row;
      } else {
        done = true;
      }
    }
    body(positions);
  }
}

// Correlates filters [begin, end) with `input` at each position of `grid`, and calls store(filter,
// output offset, values left in the row, sums) for each vector of results.
template <class T, class StoreSums>
void Correlate(const T* input, const OutputGrid& grid, const Taps<T>& taps, Index begin, Index end,
               StoreSums store) {
  ForEachFilterGroup(begin, end, [&]<int kFilters>(Index first) PCANET_NOINLINE {
    ForEachTile(input, grid, [=](const TilePositions<T>& positions) PCANET_INLINE {
      RegisterTile<T, kFilters> tile;
      tile.Correlate(positions.inputs, taps, first);
      tile.ForEach([&](int p, int f) PCANET_INLINE {
        store(first + f, positions.outputs[p], positions.remaining[p], tile.sums[p][f]);
      });
    });
  });
}

// Returns the offsets of the elements of a (channels, height, width) window, in C order.
inline std::vector<Index> MakeWindowOffsets(Index channels, Index channel_stride, Index height,
                                            Index row_stride, Index width, Index column_stride) {
  std::vector<Index> offsets;
  offsets.reserve(channels * height * width);
  for (Index c = 0; c < channels; ++c) {
    for (Index i = 0; i < height; ++i) {
      for (Index j = 0; j < width; ++j) {
        offsets.push_back(c * channel_stride + i * row_stride + j * column_stride);
      }
    }
  }
  return offsets;
}

}  // namespace pcanet
