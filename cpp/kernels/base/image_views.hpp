// Read-only views of pixels, for both input images and the responses of a stage.
#pragma once

#include <algorithm>

#include "geometry.hpp"

namespace pcanet {

enum class PixelType { kUint8, kUint16, kFloat32, kFloat64 };
enum class Padding { kZeros, kEdge };

// Calls `body` with `data` as a pointer to the pixel type `type`.
template <class Body>
auto DispatchPixelType(const void* data, PixelType type, Body body) {
  if (type == PixelType::kUint8) return body(static_cast<const uint8_t*>(data));
  if (type == PixelType::kUint16) return body(static_cast<const uint16_t*>(data));
  if (type == PixelType::kFloat32) return body(static_cast<const float*>(data));
  return body(static_cast<const double*>(data));
}

// Narrow images are processed in groups of this size, with their pixels interleaved along each row,
// so that rows fill whole vectors: 28 pixels leave 4 of 32 lanes unused, 4 x 28 leave none.
inline constexpr Index kInterleave = 4;

// A strided view of one region of 1 or kInterleave images. Strides count elements, not bytes.
struct MapView {
  const void* data;  // the top left pixel of the region
  PixelType type;
  Region region;
  Index channels, interleave;
  Index channel_stride, row_stride, column_stride, image_stride;

  template <class Real>
  static MapView FromPlanes(const Real* data, Region region, Index channels, Index interleave,
                            Index pitch) {
    const PixelType type = sizeof(Real) == 4 ? PixelType::kFloat32 : PixelType::kFloat64;
    return {data,  type,       region, channels, interleave, region.height() * pitch,
            pitch, interleave, 1};
  }

  // Copies `part` of one channel to `out`, whose rows are `pitch` values apart, interleaving the
  // images.
  template <class Real>
  void ReadChannel(Index channel, Region part, Real* out, Index pitch) const;

  // Like ReadChannel, but `window` may extend past `region`, and those pixels are filled according
  // to `padding`. Wherever it does, the edge of `region` must be the edge of the map.
  template <class Real>
  void ReadPaddedChannel(Index channel, Region window, Padding padding, Real* out,
                         Index pitch) const;
};

// A C-ordered (count, height, width, channels) array.
struct ImageBatch {
  const void* data;
  PixelType type;
  Index count;
  Size size;
  Index channels;

  ImageBatch Slice(Index first, Index length) const;
  MapView GetView(Index first, Index interleave) const;
};

}  // namespace pcanet
