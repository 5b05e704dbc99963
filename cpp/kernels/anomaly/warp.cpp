#include "warp.hpp"

#include <algorithm>

namespace pcanet {
namespace {

// The two pixels along one axis between which a position lies, and the weight of the second.
struct AxisSample {
  PCANET_INLINE AxisSample(double position, Index length) {
    if (!(position >= 0 && position <= double(length - 1))) [[unlikely]] {
      is_inside = position >= -0.5 && position <= double(length) - 0.5;
      position = position > 0 ? double(length - 1) : 0;
    }
    first = Index(position);
    second = std::min(first + 1, length - 1);
    weight = float(position - double(first));
  }

  Index first, second;
  float weight;
  bool is_inside = true;
};

// The number of channels is a template parameter where it is common, and 0 otherwise.
template <Index kChannels>
void WarpPixels(const float* image, Size size, Index any_channels, const AffineMatrix& matrix,
                bool pad_edges, float* __restrict out, Size out_size) {
  const Index channels = kChannels ? kChannels : any_channels;
  const auto [yy, yx, y_shift, xy, xx, x_shift] = matrix;
  const Index pitch = size.width * channels;
  for (Index y = 0; y < out_size.height; ++y) {
    const double row_start = yy * double(y) + y_shift, column_start = xy * double(y) + x_shift;
    for (Index x = 0; x < out_size.width; ++x, out += channels) {
      const AxisSample row(row_start + yx * double(x), size.height);
      const AxisSample column(column_start + xx * double(x), size.width);
      const float gain = pad_edges || (row.is_inside && column.is_inside);
      const float *above = image + row.first * pitch, *below = image + row.second * pitch;
      const Index left = column.first * channels, right = column.second * channels;
      for (Index c = 0; c < channels; ++c) {
        const float top = above[left + c] + column.weight * (above[right + c] - above[left + c]);
        const float bottom = below[left + c] + column.weight * (below[right + c] - below[left + c]);
        out[c] = gain * (top + row.weight * (bottom - top));
      }
    }
  }
}

}  // namespace

void WarpImage(const float* image, Size size, Index channels, const AffineMatrix& matrix,
               bool pad_edges, float* out, Size out_size) {
  const auto warp = channels == 1 ? WarpPixels<1> : channels == 3 ? WarpPixels<3> : WarpPixels<0>;
  warp(image, size, channels, matrix, pad_edges, out, out_size);
}

}  // namespace pcanet
