#include "band_reader.hpp"

#include "kernels/gemm/tile_product.hpp"

namespace pcanet {

template <class Real>
void BandReader<Real>::ReadBands(const BandTransform& bands, const MapView& image, Size size,
                                 Region part, ChannelsLastView<float> out) {
  // Standardized values are clipped to this magnitude, so that their fourth powers cannot overflow.
  constexpr Real kMaxScore = 1e4;
  const Index n_bands = image.channels, count = part.width(), length = count * n_bands;
  const Index channels = out.pixel_pitch, pitch = RoundUp(channels, kFloatLanes);
  downscaler_.Reset(image, size, part.left, part.right);
  float* standardized_row = standardized_row_.AllocateUninitialized(length);
  Real* __restrict offsets = offsets_.AllocateUninitialized(length);
  Real* __restrict scales = scales_.AllocateUninitialized(length);
  for (Index x = 0; x < count; ++x) {
    for (Index b = 0; b < n_bands; ++b) {
      offsets[x * n_bands + b] = Real(bands.offsets[b]);
      scales[x * n_bands + b] = Real(bands.scales[b]);
    }
  }
  for (Index y = part.top; y < part.bottom; ++y) {
    const Real* __restrict values = downscaler_.ReadRow(y);
    float* row = out.at(y - part.top, 0);
    float* __restrict scaled = bands.projection.empty() ? row : standardized_row;
    for (Index i = 0; i < length; ++i)
      scaled[i] = float(Min(Max((values[i] - offsets[i]) * scales[i], -kMaxScore), kMaxScore));
    if (bands.projection.empty()) continue;
    const TileProduct<float, StridedOffsets, StridedOffsets> product = {
        scaled, n_bands, {1}, bands.projection.data(), {pitch}, n_bands};
    product.ComputeTiles(count, channels, false,
                         [=](Index x, Index c, FloatVec sums) PCANET_INLINE {
                           StoreUpTo(row + x * channels + c, sums, channels - c);
                         });
  }
}

template class BandReader<float>;
template class BandReader<double>;

}  // namespace pcanet
