// Computes the last stage's codes in strips of four rows, with about half the multiplications of
// Stage.
//
// Along a column, four outputs of an r-tap filter need only r + 3 multiplications (Toom-Cook):
//
//   y[k] = sum over points p of p^k G(p) X(p),   p in {0, infinity, +-p1, +-p2, ...}
//
// Let M(z) be the product of z - q over the other finite points q. X(p) is the sum of the pixels
// weighted by the coefficients of M, and G(p) = g(p) / M(p) for the column's taps g. The columns of
// a patch are summed before the points, so each point is a correlation along the row.
//
// The rounding error is proportional to the largest pixel of the strip, not to the differences in a
// patch. Constant patches are therefore detected by comparing pixels, and a response near 0 is
// recomputed from differences.
#pragma once

#include <vector>

#include "filter_bank.hpp"
#include "kernels/base/buffer.hpp"
#include "kernels/base/image_views.hpp"
#include "kernels/gemm/register_tile.hpp"

namespace pcanet {

// Applies one filter bank, and holds the scratch memory of one thread.
class StripHash {
 public:
  StripHash(const StripBank& bank, Padding padding) : bank_(bank), padding_(padding) {}

  // Returns the binary codes of `region` of a float32 map, with filter 0 in the most significant
  // bit.
  const int32_t* HashRegion(const MapView& maps, Region region);

  // The distance between rows of codes.
  Index pitch() const { return output_pitch_; }

 private:
  template <int kPairs>
  void ComputeCodes();
  template <int kPairs>
  void TransformStrips();
  template <int kPairs, int kFilters, Index kStep>
  void HashFilters(Index first);
  template <int kFilters>
  Vec<int32_t> RecomputeCodes(const float* corner, Index first) const;

  const StripBank& bank_;
  const Padding padding_;
  Index height_ = 0, length_ = 0, interleave_ = 0, input_pitch_ = 0, output_pitch_ = 0;
  Buffer<float> padded_, strips_;
  Buffer<int32_t> codes_;
};

}  // namespace pcanet
