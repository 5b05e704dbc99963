// Reads the input of the first stage: the image, downscaled and standardized.
#pragma once

#include "kernels/base/downscale.hpp"
#include "network.hpp"

namespace pcanet {

// Real is the type of the arithmetic before standardization. float suffices for 8-bit images.
template <class Real>
class BandReader {
 public:
  // Writes `part` of `image`, downscaled to `size`, to `out`, whose pixel pitch is its number of
  // channels.
  void ReadBands(const BandTransform& bands, const MapView& image, Size size, Region part,
                 ChannelsLastView<float> out);

 private:
  RowDownscaler<Real> downscaler_;
  Buffer<Real> offsets_, scales_;  // repeated for each pixel of a row
  Buffer<float> standardized_row_;
};

}  // namespace pcanet
