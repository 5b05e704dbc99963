#include "downscale.hpp"

#include <cmath>

#include "kernels/simd/simd.hpp"
#include "parallel.hpp"

namespace pcanet {
namespace {

// out[j] = sum over i < n_taps of weights[i] * pixels[i * row_stride + j], for j < length
template <class Real, class Pixel>
void FilterVertically(const Pixel* pixels, Index row_stride, const Real* weights, Index n_taps,
                      Index length, Real* out) {
  constexpr Index kUnroll = 4, kStep = kUnroll * kLanes<Real>;
  for (Index j = 0; length < kStep && j < length; ++j) {
    out[j] = 0;
    for (Index i = 0; i < n_taps; ++i) out[j] += weights[i] * Real(pixels[i * row_stride + j]);
  }
  for (Index next = 0; length >= kStep && next < length; next += kStep) {
    const Index j = std::min(next, length - kStep);  // the last step overlaps the one before
    Vec<Real> sums[kUnroll] = {};
    for (Index i = 0; i < n_taps; ++i) {
#pragma GCC unroll 4
      for (Index v = 0; v < kUnroll; ++v)
        sums[v] += weights[i] * LoadAs<Real>(pixels + i * row_stride + j + v * kLanes<Real>);
    }
#pragma GCC unroll 4
    for (Index v = 0; v < kUnroll; ++v) Store(out + j + v * kLanes<Real>, sums[v]);
  }
}

// Applies kCount consecutive filters to `row`, which begins at input column `origin`. A store may
// overrun its pixel; a later store overwrites the excess.
template <Index kCount, class Real>
PCANET_INLINE inline void FilterHorizontally(const AxisFilters<Real>& filters, Index first,
                                             const Real* row, Index origin, Index channels,
                                             Real* out) {
  constexpr Index kWidth = std::min<Index>(4, kLanes<Real>);
  const Index n_taps = filters.n_taps;
  const Real* weights = &filters.weights[first * n_taps];
  for (Index c = (channels - 1) / kWidth * kWidth; c >= 0; c -= kWidth) {
    Vec<Real, kWidth> sums[kCount] = {};
    const Real* inputs[kCount];
#pragma GCC unroll 4
    for (Index x = 0; x < kCount; ++x)
      inputs[x] = row + (filters.starts[first + x] - origin) * channels + c;
    for (Index i = 0; i < n_taps; ++i) {
#pragma GCC unroll 4
      for (Index x = 0; x < kCount; ++x)
        sums[x] += Load<Real, kWidth>(inputs[x] + i * channels) * weights[x * n_taps + i];
    }
#pragma GCC unroll 4
    for (Index x = 0; x < kCount; ++x) Store(out + x * channels + c, sums[x]);
  }
}

}  // namespace

Size ComputeScaledSize(Size size, double scale) {
  const auto scale_length = [=](Index length) {
    return std::max<Index>(1, std::lrint(scale * length));
  };
  return {scale_length(size.height), scale_length(size.width)};
}

template <class Real>
void RowDownscaler<Real>::Reset(const MapView& image, Size size, Index left, Index right) {
  source_ = image;
  source_.column_stride = 1;
  channels_ = image.channels;
  left_ = left;
  right_ = right;
  is_resized_ = size != image.region.size();
  if (!is_resized_) return;
  row_filters_.Reset(image.region.height(), size.height);
  column_filters_.Reset(image.region.width(), size.width);
}

template <class Real>
const Real* RowDownscaler<Real>::ReadRow(Index y) {
  Real* out = output_row_.AllocateUninitialized((right_ - left_) * channels_);
  if (!is_resized_) {
    source_.ReadChannel(0, {y, y + 1, left_ * channels_, right_ * channels_}, out, 0);
    return out;
  }
  const Index origin = column_filters_.starts[left_], n_taps = row_filters_.n_taps;
  const Index end = column_filters_.starts[right_ - 1] + column_filters_.n_taps;
  Real* row = filtered_row_.ReserveZeroed((end - origin) * channels_);
  DispatchPixelType(source_.data, source_.type, [&](const auto* pixels) {
    pixels += row_filters_.starts[y] * source_.row_stride + origin * channels_;
    FilterVertically(pixels, source_.row_stride, &row_filters_.weights[y * n_taps], n_taps,
                     (end - origin) * channels_, row);
  });
  Index x = left_;
  for (; x + 4 <= right_; x += 4)
    FilterHorizontally<4>(column_filters_, x, row, origin, channels_,
                          out + (x - left_) * channels_);
  for (; x < right_; ++x)
    FilterHorizontally<1>(column_filters_, x, row, origin, channels_,
                          out + (x - left_) * channels_);
  return out;
}

template <class Real>
void DownscaleImages(const ImageBatch& images, Size size, Real* out, int n_threads) {
  const Index length = size.width * images.channels;
  PerThread<RowDownscaler<Real>> downscalers(n_threads);
  ParallelFor(images.count, n_threads, [&](Index i, int thread) {
    downscalers[thread].Reset(images.GetView(i, 1), size, 0, size.width);
    for (Index y = 0; y < size.height; ++y)
      std::copy_n(downscalers[thread].ReadRow(y), length, out + (i * size.height + y) * length);
  });
}

template void DownscaleImages(const ImageBatch&, Size, float*, int);
template void DownscaleImages(const ImageBatch&, Size, double*, int);
template class RowDownscaler<float>;
template class RowDownscaler<double>;

}  // namespace pcanet
