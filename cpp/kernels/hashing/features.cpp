#include "features.hpp"

#include <cmath>
#include <span>
#include <utility>

#include "cascade.hpp"
#include "kernels/base/parallel.hpp"
#include "kernels/histogram/packed.hpp"

namespace pcanet {
namespace {

// The fraction of a unit vector's squared norm that the color histograms get.
constexpr double kColorFraction = 0.25;

// Computes and writes the feature vectors of one group of images. A segment is a band of block rows
// of one code map. Each step runs on `n_threads`, which is 1 when the groups themselves run in
// parallel.
template <class Code>
class GroupExtractor {
 public:
  GroupExtractor(const HashNetwork& network, const FeatureLayout& feature_layout,
                 const int& n_threads)
      : layout_(feature_layout.histograms),
        color_(feature_layout.color),
        norm_(feature_layout.norm),
        n_threads_(n_threads),
        n_maps_(network.CountInputMaps(network.last_stage())),
        regions_(network.SplitStageInput(layout_.grid.map, network.last_stage())),
        hashers_(n_threads, network),
        histograms_(n_threads) {
    const HistogramLayout& layout = feature_layout.histograms;
    const Size count = layout.grid.count();
    const Index max_band_height = (Index{1} << 32) / (count.width * layout.n_bins);
    band_height_ =
        layout.has_pyramid()
            ? count.height
            : std::min(GetBlockRowsPerTask(layout.grid, n_maps_, n_threads), max_band_height);
    n_bands_ = CeilDiv(count.height, band_height_);
  }

  // Runs PCANet on `group`: convolution, binary hashing and block histograms.
  void ComputeFeatures(const ImageBatch& group) {
    n_images_ = group.count;
    n_pixels_ = group.size.area();
    const Code* code_maps = FilterAndHash(group.GetView(0, group.count));
    CountCodes(code_maps);
    color_counts_.assign(n_images_ * color_.n_columns(), 0);
    if (color_.n_columns() > 0) CountColors(group, color_, color_counts_.data(), n_threads_);
  }

  // Each region passes through all stages in cache, and only the codes of the last stage are
  // stored.
  const Code* FilterAndHash(const MapView& images) {
    Code* codes = codes_.AllocateUninitialized(n_images_ * n_maps_ * layout_.grid.map.area());
    ParallelFor(std::ssize(regions_), n_threads_, [&](Index region, int thread) {
      hashers_[thread].HashRegion(images, regions_[region], codes);
    });
    return codes;
  }

  // Computes the histogram of each block, or the per-bin maxima of each pyramid cell.
  void CountCodes(const Code* codes) {
    const Index area = layout_.grid.map.area();
    segments_.resize(std::max(std::ssize(segments_), n_segments()));
    ParallelFor(n_segments(), n_threads_, [&](Index i, int thread) {
      auto& histograms = histograms_[thread];
      if (!histograms) histograms = SparseHistograms<Code>::Create(layout_);
      const Index first = i % n_bands_ * band_height_,
                  end = std::min(first + band_height_, layout_.grid.count().height);
      Nonzeros& nonzeros = segments_[i].nonzeros;
      histograms->CountBlockRows(codes + i / n_bands_ * area, first, end, nonzeros);
      if (layout_.has_pyramid())
        segments_[i].squared_norm = ComputeSquaredNorm(nonzeros.counts.data(), nonzeros.size);
    });
  }

  // Assigns output offsets from indptr[0] on, and sets indptr[1] to indptr[images]. Throws
  // OutputCapacityError if they exceed `capacity`.
  void AssignOffsets(int64_t* indptr, Index capacity) {
    Index end = indptr[0];
    for (Index image = 0; image < n_images_; ++image) {
      for (Segment& segment : GetSegments(image))
        segment.start = std::exchange(end, end + segment.nonzeros.size);
      color_offsets_[image] = end;
      end += color_.n_columns() - std::ranges::count(GetColorCounts(image), 0);
      indptr[image + 1] = end;
    }
    if (end > capacity) throw OutputCapacityError();
  }

  template <class Column>
  void WriteFeatures(CsrOutput<Column> output, Index) {
    float* const data = output.data;
    Column* const indices = output.indices;
    float scales[kInterleave];
    for (Index image = 0; image < n_images_; ++image) {
      scales[image] = ComputeScale(image);
      WriteColorFeatures(image, data, indices);
    }
    const bool has_color_fraction = has_unit_norm() && color_.n_columns() > 0;
    const auto histogram_weight = float(has_color_fraction ? std::sqrt(1 - kColorFraction) : 1);
    ParallelFor(n_segments(), n_threads_, [&](Index i, int) {
      const Segment& segment = segments_[i];
      const Index map = i / n_bands_, size = segment.nonzeros.size;
      const auto first = Column(GetFirstColumn(i));
      const uint32_t* __restrict columns = segment.nonzeros.indices.data();
      const uint32_t* __restrict counts = segment.nonzeros.counts.data();
      const float scale = scales[map / n_maps_];
      const bool apply_sqrt = norm_ == Norm::kHellinger;
      for (Index j = 0; j < size; ++j) indices[segment.start + j] = first + Column(columns[j]);
      for (Index j = 0; j < size; ++j) {
        const auto count = float(int32_t(counts[j]));
        data[segment.start + j] =
            (apply_sqrt ? std::sqrt(count) : count) * scale * histogram_weight;
      }
    });
  }

  void WriteFeatures(PackedOutput output, Index first_image) {
    for (Index image = 0; image < n_images_; ++image) {
      output.scales[first_image + image] = ComputeScale(image);
    }
    ParallelFor(n_segments(), n_threads_, [&](Index i, int) {
      const Nonzeros& nonzeros = segments_[i].nonzeros;
      const uint32_t* __restrict columns = nonzeros.indices.data(),
                                 *counts = nonzeros.counts.data();
      uint16_t* __restrict out = output.entries + segments_[i].start;
      Index previous = 0;
      if (GetFirstColumn(i) > 0) {
        const Nonzeros& previous_segment = segments_[i - 1].nonzeros;
        previous = GetFirstColumn(i - 1) + previous_segment.indices[previous_segment.size - 1];
      }
      out[0] = PackEntry(uint32_t(GetFirstColumn(i) + columns[0] - previous), counts[0]);
      for (Index j = 1; j < nonzeros.size; ++j)
        out[j] = PackEntry(columns[j] - columns[j - 1], counts[j]);
    });
  }

 private:
  struct Segment {
    Nonzeros nonzeros;
    double squared_norm = 0;  // the sum of the squares of the values before scaling
    Index start = 0;
  };

  Index n_segments() const { return n_images_ * n_maps_ * n_bands_; }
  Index GetFirstColumn(Index segment) const {
    return segment / n_bands_ % n_maps_ * layout_.columns_per_map() +
           segment % n_bands_ * band_height_ * layout_.grid.count().width * layout_.n_bins;
  }
  std::span<Segment> GetSegments(Index image) {
    return std::span(segments_).subspan(image * n_maps_ * n_bands_, n_maps_ * n_bands_);
  }

  std::span<const int32_t> GetColorCounts(Index image) const {
    return std::span(color_counts_).subspan(image * color_.n_columns(), color_.n_columns());
  }
  bool has_unit_norm() const {
    return norm_ == Norm::kHellinger || (norm_ == Norm::kPaper && layout_.has_pyramid());
  }

  template <class Count>
  double ComputeSquaredNorm(const Count* counts, Index size) const {
    uint64_t sum = 0;
    const bool use_squares = norm_ == Norm::kPaper;
    for (Index i = 0; i < size; ++i) {
      const uint64_t count = counts[i];
      sum += use_squares ? count * count : count;
    }
    return double(sum);
  }

  template <class Column>
  void WriteColorFeatures(Index image, float* data, Column* indices) const {
    const std::span<const int32_t> counts = GetColorCounts(image);
    if (counts.empty()) return;
    double scale = norm_ == Norm::kPaper ? double(color_.n_bins) / double(n_pixels_) : 1;
    if (has_unit_norm())
      scale = std::sqrt(kColorFraction / ComputeSquaredNorm(counts.data(), std::ssize(counts)));
    Index offset = color_offsets_[image];
    for (Index j = 0; j < std::ssize(counts); ++j) {
      if (counts[j] == 0) continue;
      const auto count = float(counts[j]);
      data[offset] = (norm_ == Norm::kHellinger ? std::sqrt(count) : count) * float(scale);
      indices[offset++] = Column(n_maps_ * layout_.columns_per_map() + j);
    }
  }

  float ComputeScale(Index image) {
    const BlockGrid& grid = layout_.grid;
    if (norm_ == Norm::kCounts) return 1;
    if (layout_.has_pyramid()) {
      double squared_norm = 0;
      for (const Segment& segment : GetSegments(image)) squared_norm += segment.squared_norm;
      return float(1 / std::sqrt(squared_norm));
    }
    const auto area = double(grid.block.area());
    if (norm_ == Norm::kPaper) return float(double(layout_.n_bins) / area);
    return float(1 / std::sqrt(area * double(grid.count().area() * n_maps_)));
  }

  const HistogramLayout& layout_;
  const ColorBins& color_;
  const Norm norm_;
  const int n_threads_;
  const Index n_maps_;
  const std::vector<Region> regions_;
  PerThread<Hasher> hashers_;
  std::vector<std::unique_ptr<SparseHistograms<Code>>> histograms_;
  Index band_height_, n_bands_, n_images_ = 0, n_pixels_ = 0;
  Buffer<Code> codes_;
  std::vector<Segment> segments_;
  std::vector<int32_t> color_counts_;
  Index color_offsets_[kInterleave];
};

template <class Code, class Output>
void ExtractWithCodes(const HashNetwork& network, const ImageBatch& images,
                      const FeatureLayout& feature_layout, Output output, int n_threads) {
  const HistogramLayout& layout = feature_layout.histograms;
  n_threads =
      LimitThreadCount(network.EstimateCycles(images.size) * double(images.count), n_threads);
  // The threads divide each image if there are fewer images than regions, or if the images are
  // large.
  const Index n_regions =
      std::ssize(network.SplitStageInput(layout.grid.map, network.last_stage()));
  const bool split_images = n_regions > images.count || n_regions >= 16 * n_threads;
  const int group_threads = split_images ? 1 : n_threads,
            region_threads = split_images ? n_threads : 1;

  const ImageGroups groups(images, layout.grid.map, n_threads);
  PerThread<GroupExtractor<Code>> extractors(group_threads, network, feature_layout,
                                             region_threads);
  ParallelInOrder(
      groups.size(), group_threads,
      [&](Index group, int thread) { extractors[thread].ComputeFeatures(groups[group]); },
      [&](Index group, int thread) {
        extractors[thread].AssignOffsets(output.indptr + groups.first_image(group),
                                         output.capacity);
      },
      [&](Index group, int thread) {
        extractors[thread].WriteFeatures(output, groups.first_image(group));
      });
}

}  // namespace

bool FeatureLayout::CanBePacked() const {
  const auto is_empty = [](Region cell) { return cell.size().area() == 0; };
  return color.n_columns() == 0 && histograms.n_bins <= kMaxPackedBins &&
         histograms.grid.block.area() < kPackedCountLimit &&
         std::ranges::none_of(histograms.cells, is_empty);
}

template <class Output>
void ExtractFeatures(const HashNetwork& network, const ImageBatch& images,
                     const FeatureLayout& feature_layout, Output output, int n_threads) {
  const auto extract = feature_layout.histograms.n_bins <= 256 ? ExtractWithCodes<uint8_t, Output>
                                                               : ExtractWithCodes<uint16_t, Output>;
  extract(network, images, feature_layout, output, n_threads);
}

template void ExtractFeatures(const HashNetwork&, const ImageBatch&, const FeatureLayout&,
                              CsrOutput<int32_t>, int);
template void ExtractFeatures(const HashNetwork&, const ImageBatch&, const FeatureLayout&,
                              CsrOutput<int64_t>, int);
template void ExtractFeatures(const HashNetwork&, const ImageBatch&, const FeatureLayout&,
                              PackedOutput, int);

}  // namespace pcanet
