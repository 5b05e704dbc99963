// One PCANet stage: correlation with filters that sum to 0 in each channel.
//
// Summation by parts turns such a filter into a filter on the differences of neighboring pixels:
//
//   sum f[i][j] x[i][j] = sum over rows i but the last of g[i][j] (x[i][j] - x[i + 1][j])
//                       + sum along the last row of a[j] (x[i][j] - x[i][j + 1])
//
// where g is the cumulative sum of f down the columns, and a is the cumulative sum of the last row
// of g. A constant patch then gives exactly 0, and an offset in the data costs no precision.
//
// Two adjacent output rows share a quarter of their multiplications. With the differences d above
// and e[i] = d[i] - d[i + 1],
//
//   upper = g0 d[0] + g1 d[1] = (g0 + g1) d[1] + g0 e[0]
//   lower = g0 d[1] + g1 d[2] = (g0 + g1) d[1] - g1 e[1]
//
// Each output still depends only on its own patch, so constant patches stay exact. On a linear ramp
// e is 0, so both rows round identically and the next stage receives a constant map.
#pragma once

#include <vector>

#include "filter_bank.hpp"
#include "kernels/base/buffer.hpp"
#include "kernels/base/image_views.hpp"
#include "kernels/gemm/register_tile.hpp"

namespace pcanet {

// Applies one filter bank, and holds the scratch memory of one thread.
class Stage {
 public:
  Stage(const FilterBank& bank, Padding padding) : bank_(bank), padding_(padding) {}

  // Computes the pixel differences that the outputs in `region` need.
  void LoadInput(const MapView& maps, Region region);

  // The distance between output rows.
  Index pitch() const { return grid_.output_pitch; }
  // The distance between output planes, whose height is rounded up to an even number.
  Index plane_pitch() const { return RoundUp(grid_.height, 2) * pitch(); }

  // Returns the responses of filters [begin, end), as planes.
  const float* ComputeResponses(Index begin, Index end);

  // Returns the binary codes of the responses, with filter 0 in the most significant bit.
  const int32_t* ComputeCodes();

 private:
  template <class Real>
  void LoadDifferences(const MapView& maps, Region window, Buffer<Real>& padded);
  template <class Use>
  void CorrelateRowPairs(Index begin, Index end, Use use);
  Taps<float> ResolveTaps(const DifferenceTaps& taps, std::vector<Index>& offsets) const;

  const FilterBank& bank_;
  const Padding padding_;
  OutputGrid grid_{};
  Index interleave_ = 0, plane_size_ = 0;
  Buffer<float> padded_, differences_, responses_;
  Buffer<double> padded_double_;
  Buffer<int32_t> codes_;
  std::vector<Index> offsets_[3];
};

}  // namespace pcanet
