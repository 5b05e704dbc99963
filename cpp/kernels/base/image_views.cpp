#include "image_views.hpp"

namespace pcanet {
namespace {

template <class Pixel, class Real>
void ReadRow(const MapView& maps, const Pixel* __restrict row, Index width, Real* __restrict out) {
  const Index step = maps.column_stride, image_stride = maps.image_stride;
  if (step == maps.interleave && (step == 1 || image_stride == 1)) {
    for (Index i = 0; i < width * step; ++i) out[i] = Real(row[i]);
  } else if (maps.interleave == 1 && step == 3) {  // a constant stride is vectorized
    for (Index x = 0; x < width; ++x) out[x] = Real(row[x * 3]);
  } else if (maps.interleave == 1 && step == 4) {
    for (Index x = 0; x < width; ++x) out[x] = Real(row[x * 4]);
  } else if (maps.interleave == 1) {
    for (Index x = 0; x < width; ++x) out[x] = Real(row[x * step]);
  } else {
    for (Index x = 0; x < width; ++x) {
      for (Index j = 0; j < kInterleave; ++j) {
        out[x * kInterleave + j] = Real(row[x * step + j * image_stride]);
      }
    }
  }
}

}  // namespace

template <class Real>
void MapView::ReadChannel(Index channel, Region part, Real* out, Index pitch) const {
  DispatchPixelType(data, type, [&](const auto* row) {
    row += channel * channel_stride + (part.top - region.top) * row_stride +
           (part.left - region.left) * column_stride;
    for (Index y = 0; y < part.height(); ++y) {
      ReadRow(*this, row + y * row_stride, part.width(), out + y * pitch);
    }
  });
}

template <class Real>
void MapView::ReadPaddedChannel(Index channel, Region window, Padding padding, Real* out,
                                Index pitch) const {
  const Region inside = {std::max(window.top, region.top), std::min(window.bottom, region.bottom),
                         std::max(window.left, region.left), std::min(window.right, region.right)};
  const Index top = inside.top - window.top, bottom = inside.bottom - window.top;
  const Index left = (inside.left - window.left) * interleave;
  const Index right = (inside.right - window.left) * interleave;
  const Index length = window.width() * interleave;
  if (padding == Padding::kZeros && inside.size() != window.size()) {
    std::fill_n(out, window.height() * pitch, Real{0});
  }
  ReadChannel(channel, inside, out + top * pitch + left, pitch);
  if (padding == Padding::kZeros) return;
  for (Index y = top; y < bottom; ++y) {
    Real* row = out + y * pitch;
    for (Index i = 0; i < left; ++i) row[i] = row[left + (i & (interleave - 1))];
    for (Index i = right; i < length; ++i)
      row[i] = row[right - interleave + (i & (interleave - 1))];
  }
  for (Index y = 0; y < top; ++y) std::copy_n(out + top * pitch, length, out + y * pitch);
  for (Index y = bottom; y < window.height(); ++y) {
    std::copy_n(out + (bottom - 1) * pitch, length, out + y * pitch);
  }
}

template void MapView::ReadChannel(Index, Region, float*, Index) const;
template void MapView::ReadChannel(Index, Region, double*, Index) const;
template void MapView::ReadPaddedChannel(Index, Region, Padding, float*, Index) const;
template void MapView::ReadPaddedChannel(Index, Region, Padding, double*, Index) const;

ImageBatch ImageBatch::Slice(Index first, Index length) const {
  const Index offset = first * size.area() * channels;
  const void* start = DispatchPixelType(
      data, type, [&](const auto* pixels) -> const void* { return pixels + offset; });
  return {start, type, length, size, channels};
}

MapView ImageBatch::GetView(Index first, Index interleave) const {
  return {.data = Slice(first, interleave).data,
          .type = type,
          .region = Region::FromSize(size),
          .channels = channels,
          .interleave = interleave,
          .channel_stride = 1,
          .row_stride = size.width * channels,
          .column_stride = channels,
          .image_stride = size.area() * channels};
}

}  // namespace pcanet
