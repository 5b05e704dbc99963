// Cross-correlation of feature maps in channels-last layout.
//
// A 3x3 filter bank with many channels uses Winograd's F(4x4, 3x3). For a 6x6 patch d and a filter
// g,
//
//   the 4x4 results = A^T [ sum over channels of (G g G^T) o (B^T d B) ] A
//
// which needs a quarter of the multiplications. Other filter banks are applied directly.
#pragma once

#include "kernels/base/buffer.hpp"
#include "kernels/base/geometry.hpp"

namespace pcanet {

// The side of an output tile. Inputs and outputs must be padded to whole tiles.
inline constexpr Index kWinogradTile = 4;

// Pixel (y, x) has its channels at data + y * row_pitch + x * pixel_pitch.
template <class T>
struct ChannelsLastView {
  T* data;
  Index row_pitch, pixel_pitch;
  T* at(Index y, Index x) const { return data + y * row_pitch + x * pixel_pitch; }
};

class ChannelsLastBank {
 public:
  // `filters` has shape (count, channels, height, width).
  ChannelsLastBank(const double* filters, TensorShape shape);

  TensorShape shape() const { return shape_; }
  // The distance between output pixels: the filter count rounded up to whole vectors. The padding
  // is filled with zeros.
  Index pitch() const { return pitch_; }

  // Computes `size` pixels of `out`. Output pixel (y, x) is the response to the patch whose top
  // left corner is pixel (y, x) of `input`.
  void Correlate(ChannelsLastView<const float> input, Size size, ChannelsLastView<float> out,
                 Buffer<float>& scratch) const;

 private:
  void CorrelateDirectly(ChannelsLastView<const float> input, Size size,
                         ChannelsLastView<float> out) const;
  void CorrelateWinograd(ChannelsLastView<const float> input, Size size,
                         ChannelsLastView<float> out, Buffer<float>& scratch) const;

  TensorShape shape_;
  Index pitch_;
  bool use_winograd_;
  Buffer<float> weights_;  // (tap or term, channel, pitch)
};

}  // namespace pcanet
