// Downscales an image one output row at a time.
//
// The filter is bilinear with antialiasing: each output pixel is a weighted mean of the input,
// under a triangular kernel that extends to the centers of the neighboring output pixels. An axis
// that is enlarged is interpolated linearly.
#pragma once

#include "axis_filters.hpp"
#include "buffer.hpp"
#include "image_views.hpp"

namespace pcanet {

// Returns `size` times `scale`, rounded to the nearest integers, and at least 1 x 1.
Size ComputeScaledSize(Size size, double scale);

// Writes `images`, downscaled to `size`, to the (count, height, width, channels) array `out`.
template <class Real>
void DownscaleImages(const ImageBatch& images, Size size, Real* out, int n_threads);

// Real is the type of the arithmetic and of the result.
template <class Real>
class RowDownscaler {
 public:
  // Prepares to read columns [left, right) of the channels-last `image` downscaled to `size`.
  void Reset(const MapView& image, Size size, Index left, Index right);

  // Returns the (right - left, channels) values of output row `y`, valid until the next call.
  const Real* ReadRow(Index y);

 private:
  MapView source_{};  // the image, with all bands of a row as one channel
  Index channels_ = 0, left_ = 0, right_ = 0;
  bool is_resized_ = false;
  AxisFilters<Real> row_filters_, column_filters_;
  Buffer<Real> filtered_row_, output_row_;
};

}  // namespace pcanet
