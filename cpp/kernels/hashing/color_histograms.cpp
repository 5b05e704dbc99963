#include "color_histograms.hpp"

#include "kernels/base/buffer.hpp"
#include "kernels/base/parallel.hpp"
#include "kernels/simd/simd.hpp"

namespace pcanet {
namespace {

constexpr Index kColorBandPixels = 4096;

struct ColorPlane {
  Index channel, subtracted;  // equal indices denote the channel itself
};

std::vector<ColorPlane> ListColorPlanes(Index channels) {
  std::vector<ColorPlane> planes;
  for (Index gap = 0; gap <= 2; ++gap) {
    for (Index c = 0; c + gap < channels; ++c) planes.push_back({c, c + gap});
  }
  return planes;
}

class PlaneReader {
 public:
  // Calls use(axis, first pixel, values, count) for axes 0 and 1 of each band of rows.
  template <class Use>
  void VisitAxes(const MapView& image, ColorPlane plane, Use use) {
    const Index width = image.region.width(), pitch = width + 1;
    const Index band_height = CeilDiv(kColorBandPixels, width);
    float* __restrict x = padded_.AllocateUninitialized((band_height + 1) * pitch);
    float* __restrict other = other_.AllocateUninitialized((band_height + 1) * pitch);
    float* __restrict contrast = contrast_.AllocateUninitialized(band_height * width);
    for (Index top = 0; top < image.region.height(); top += band_height) {
      const Region window = {top - 1, std::min(top + band_height, image.region.height()), -1,
                             width};
      image.ReadPaddedChannel(plane.channel, window, Padding::kEdge, x, pitch);
      if (plane.subtracted != plane.channel) {
        image.ReadPaddedChannel(plane.subtracted, window, Padding::kEdge, other, pitch);
        for (Index i = 0; i < window.height() * pitch; ++i) x[i] -= other[i];
      }
      for (Index y = 0; y + 1 < window.height(); ++y) {
        const float* row = x + (y + 1) * pitch + 1;
        for (Index j = 0; j < width; ++j) {
          other[y * width + j] = row[j];
          contrast[y * width + j] =
              std::sqrt(std::abs(row[j] - row[j - pitch]) + std::abs(row[j] - row[j - 1]));
        }
      }
      use(0, top * width, other, (window.height() - 1) * width);
      use(1, top * width, contrast, (window.height() - 1) * width);
    }
  }

 private:
  Buffer<float> padded_, other_, contrast_;
};

void AddToBins(const float* values, Index count, const double* range, Index n_bins,
               int32_t* counts) {
  const auto low = float(range[0]), last = float(n_bins - 1);
  const auto scale = float(double(n_bins) / (range[1] > range[0] ? range[1] - range[0] : 1));
  // Consecutive increments of one counter would stall, so there are kCopies tables.
  constexpr Index kChunk = 256, kCopies = 4;
  int32_t tables[kCopies * 256], bins[kChunk];
  std::fill_n(tables, kCopies * n_bins, 0);
  for (; count > 0; count -= kChunk, values += kChunk) {
    const Index size = std::min(count, kChunk);
    for (int32_t i = 0; i < size; ++i) {
      const float position = Min(Max((values[i] - low) * scale, 0.0f), last);  // NaN gives 0
      bins[i] = int32_t(position) * int32_t(kCopies) + i % int32_t(kCopies);
    }
#pragma GCC unroll 8
    for (Index i = 0; i < size; ++i) ++tables[bins[i]];
  }
  for (Index i = 0; i < kCopies * n_bins; ++i) counts[i / kCopies] += tables[i];
}

}  // namespace

Index CountColorAxes(Index channels) { return 2 * std::ssize(ListColorPlanes(channels)); }

void ComputeColorAxes(const ImageBatch& images, float* out) {
  const std::vector<ColorPlane> planes = ListColorPlanes(images.channels);
  const Index area = images.size.area();
  PlaneReader reader;
  for (Index image = 0; image < images.count; ++image) {
    for (const ColorPlane plane : planes) {
      reader.VisitAxes(images.GetView(image, 1), plane,
                       [=](Index axis, Index first, const float* values, Index count) {
                         std::copy_n(values, count, out + axis * area + first);
                       });
      out += 2 * area;
    }
  }
}

void CountColors(const ImageBatch& images, const ColorBins& bins, int32_t* counts, int n_threads) {
  const std::vector<ColorPlane> planes = ListColorPlanes(images.channels);
  const Index n_planes = std::ssize(planes);
  PerThread<PlaneReader> readers(n_threads);
  const auto count_planes = [&](Index begin, Index end, int thread) {
    for (Index i = begin; i < end; ++i) {
      const Index p = i % n_planes;
      const auto add = [&](Index axis, Index, const float* values, Index count) {
        AddToBins(values, count, &bins.ranges[2 * (2 * p + axis)], bins.n_bins,
                  counts + (2 * i + axis) * bins.n_bins);
      };
      readers[thread].VisitAxes(images.GetView(i / n_planes, 1), planes[p], add);
    }
  };
  ParallelRanges(images.count * n_planes, 8 * images.size.area(), n_threads, count_planes);
}

}  // namespace pcanet
