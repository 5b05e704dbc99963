#include "conv2d.hpp"

#include "kernels/base/buffer.hpp"
#include "kernels/base/image_views.hpp"
#include "kernels/base/parallel.hpp"
#include "kernels/gemm/register_tile.hpp"

namespace pcanet {

template <class T>
void Conv2d(const T* input, TensorShape shape, const T* filters, TensorShape bank, bool same,
            T* output, int n_threads) {
  const Size output_size = same ? shape.size : CountWindows(shape.size, bank.size);
  const Index n_taps = bank.channels * bank.size.area();
  std::vector<T> weights(n_taps * bank.count);
  for (Index l = 0; l < bank.count; ++l) {
    for (Index t = 0; t < n_taps; ++t) weights[t * bank.count + l] = filters[l * n_taps + t];
  }

  // Wide regions of few rows write long contiguous ranges of each output plane.
  const Index region_width = std::min<Index>(output_size.width, 1024);
  const Index region_height = std::max<Index>(8, 16384 / (region_width * shape.channels));
  const std::vector<Region> regions = SplitIntoRegions(output_size, {region_height, region_width});
  const Size max_window = regions[0].ExtendByPatch(bank.size).size();
  const Index pitch = RoundUp(max_window.width, kLanes<T>), plane_size = max_window.height * pitch;
  const std::vector<Index> offsets =
      MakeWindowOffsets(bank.channels, plane_size, bank.size.height, pitch, bank.size.width, 1);
  const Taps<T> taps = {offsets.data(), weights.data(), n_taps, bank.count};

  PerThread<Buffer<T>> windows(n_threads);
  const auto correlate_region = [&](Index image, Region region, T* window) {
    const MapView maps =
        MapView::FromPlanes(input + image * shape.channels * shape.size.area(),
                            Region::FromSize(shape.size), shape.channels, 1, shape.size.width);
    const Region source = same ? region.PadForPatch(bank.size) : region.ExtendByPatch(bank.size);
    for (Index c = 0; c < shape.channels; ++c) {
      maps.ReadPaddedChannel(c, source, Padding::kZeros, window + c * plane_size, pitch);
    }
    const Index area = output_size.area();
    T* corner = output + image * bank.count * area + region.top * output_size.width + region.left;
    Correlate(window, {region.height(), region.width(), pitch, output_size.width}, taps, 0,
              bank.count,
              [=](Index filter, Index offset, Index remaining, Vec<T> sums)
                  PCANET_INLINE { StoreUpTo(corner + filter * area + offset, sums, remaining); });
  };
  const Index n_regions = std::ssize(regions);
  const Index cycles = regions[0].height() * pitch * bank.count * (n_taps + 8) / (2 * kLanes<T>);
  ParallelRanges(shape.count * n_regions, cycles, n_threads,
                 [&](Index begin, Index end, int thread) {
                   T* window = windows[thread].ReserveZeroed(shape.channels * plane_size);
                   for (Index i = begin; i < end; ++i)
                     correlate_region(i / n_regions, regions[i % n_regions], window);
                 });
}

template void Conv2d(const float*, TensorShape, const float*, TensorShape, bool, float*, int);
template void Conv2d(const double*, TensorShape, const double*, TensorShape, bool, double*, int);

}  // namespace pcanet
