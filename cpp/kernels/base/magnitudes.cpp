#include "magnitudes.hpp"

#include <bit>
#include <cmath>

#include "parallel.hpp"

namespace pcanet {
namespace {

// With the sign bit cleared, IEEE floats sort like their bit patterns, with NaN above infinity.
template <class Real, class Bits>
void ComputePeaksFromBits(const ImageBatch& images, double* peaks, int n_threads) {
  constexpr Index kChunkSize = 1 << 15;
  const auto* values = static_cast<const Real*>(images.data);
  const Index image_size = images.size.area() * images.channels,
              chunks_per_image = CeilDiv(image_size, kChunkSize);
  std::vector<Bits> chunk_peaks(images.count * chunks_per_image);
  const auto scan_chunks = [&](Index begin, Index end, int) {
    for (Index i = begin; i < end; ++i) {
      const Index start = i % chunks_per_image * kChunkSize,
                  length = std::min(kChunkSize, image_size - start);
      const Real* chunk = values + i / chunks_per_image * image_size + start;
      Bits peak = 0;
      for (Index j = 0; j < length; ++j) {
        peak = std::max(peak, std::bit_cast<Bits>(std::abs(chunk[j])));
      }
      chunk_peaks[i] = peak;
    }
  };
  const Index cycles = std::min(image_size, kChunkSize) * Index(sizeof(Real)) / 8;
  ParallelRanges(std::ssize(chunk_peaks), cycles, n_threads, scan_chunks);
  for (Index i = 0; i < images.count; ++i) {
    const Bits* image_peaks = &chunk_peaks[i * chunks_per_image];
    peaks[i] = std::bit_cast<Real>(*std::max_element(image_peaks, image_peaks + chunks_per_image));
  }
}

}  // namespace

void ComputePeakMagnitudes(const ImageBatch& images, double* peaks, int n_threads) {
  if (images.type == PixelType::kFloat32)
    ComputePeaksFromBits<float, int32_t>(images, peaks, n_threads);
  if (images.type == PixelType::kFloat64)
    ComputePeaksFromBits<double, int64_t>(images, peaks, n_threads);
}

}  // namespace pcanet
