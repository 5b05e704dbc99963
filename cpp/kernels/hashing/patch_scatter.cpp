#include "patch_scatter.hpp"

#include <numeric>

#include "cascade.hpp"
#include "kernels/base/parallel.hpp"

namespace pcanet {
namespace {

constexpr Index kDoubleLanes = kLanes<double>;
constexpr Index kQueuedValues = 1 << 16;  // fits the L2 cache

// Partitions the positions along one axis into segments that are multiples of `step` long. The
// positions in [patch - 1, n_patches) lie in every window, so they form one segment.
struct AxisSegments {
  AxisSegments(Index size, Index patch, Index step) {
    const Index n_patches = size - patch + 1;
    const Index inner_begin = RoundUp(patch - 1, step), inner_end = n_patches / step * step;
    for (Index position = 0; position < size; position += step) {
      if (position <= inner_begin || position >= inner_end) bounds.push_back(position);
    }
    bounds.push_back(RoundUp(size, step));
    window = n_patches - (bounds.back() - count() * step);
  }
  Index count() const { return std::ssize(bounds) - 1; }

  std::vector<Index> bounds;
  Index window;  // the length of a window if each segment counts as one step
};

// Buffers maps of one size, and accumulates their scatter matrix.
class ScatterQueue {
 public:
  ScatterQueue(Index channels, Size patch)
      : channels_(channels), patch_(patch), dimension_(channels * patch.area()) {}

  void StartRegion(Size size) {
    size_ = size;
    pitch_ = RoundUp(size.width, kDoubleLanes);
    plane_ = size.height * pitch_;
    capacity_ = CeilDiv(kQueuedValues, channels_ * plane_);
    // Products at positions outside all windows read this padding around the maps, and are never
    // used.
    const Index leading_padding = RoundUp(patch_.width, kDoubleLanes),
                trailing_padding = patch_.height * pitch_ + leading_padding;
    maps_ =
        values_.ReserveZeroed(leading_padding + capacity_ * channels_ * plane_ + trailing_padding) +
        leading_padding;
    scatter_.AllocateZeroed(dimension_ * dimension_);
  }

  void AddMaps(const MapView& maps, Region region) {
    for (Index c = 0; c < channels_; ++c) {
      double* plane = maps_ + (n_queued_ * channels_ + c) * plane_;
      maps.ReadChannel(c, region, plane, pitch_);
      const double shift = plane[size_.height / 2 * pitch_ + size_.width / 2];
      for (Index i = 0; i < plane_; ++i) plane[i] -= shift;
    }
    if (++n_queued_ == capacity_) Flush();
  }

  void Flush() {
    if (n_queued_ == 0) return;
    const AxisSegments rows(size_.height, patch_.height, 1),
        columns(size_.width, patch_.width, kDoubleLanes);
    const Index n_horizontal = channels_ * (2 * patch_.width - 1),
                n_vertical = channels_ * patch_.height;
    const Index n_sums = rows.count() * columns.count() * kDoubleLanes;
    double* sums = sums_.AllocateUninitialized(kTilePositions * kTileFilters * n_sums);
    for (Index horizontal = 0; horizontal < n_horizontal; horizontal += kTilePositions) {
      ForEachFilterGroup(0, n_vertical, [&]<int kVerticalLags>(Index vertical) {
        SumProducts<kVerticalLags>(horizontal, n_horizontal, vertical, rows, columns, sums);
        for (Index p = 0; p < kTilePositions && horizontal + p < n_horizontal; ++p) {
          for (Index f = 0; f < kVerticalLags; ++f) {
            AddWindows(GetHorizontalLag(horizontal + p), GetVerticalLag(vertical + f), rows,
                       columns, sums + (p * kVerticalLags + f) * n_sums);
          }
        }
      });
    }
    n_queued_ = 0;
  }

  // Only the entries with i2 >= i1 are set.
  const double* scatter() const { return scatter_.data(); }

 private:
  struct Lag {
    Index channel, shift;
  };
  Lag GetHorizontalLag(Index i) const {
    return {i / (2 * patch_.width - 1), i % (2 * patch_.width - 1) - (patch_.width - 1)};
  }
  Lag GetVerticalLag(Index i) const { return {i / patch_.height, i % patch_.height}; }

  // Sets sums[horizontal lag][vertical lag][row segment][column segment] to the sum of the lagged
  // products over that segment.
  template <int kVerticalLags>
  PCANET_NOINLINE void SumProducts(Index horizontal, Index n_horizontal, Index vertical,
                                   const AxisSegments& rows, const AxisSegments& columns,
                                   double* sums) const {
    const double *left[kTilePositions], *right[kVerticalLags];
    for (int p = 0; p < kTilePositions; ++p) {
      const Lag lag = GetHorizontalLag(std::min(horizontal + p, n_horizontal - 1));
      left[p] = maps_ + lag.channel * plane_ + lag.shift;
    }
    for (int f = 0; f < kVerticalLags; ++f) {
      right[f] = maps_ + GetVerticalLag(vertical + f).channel * plane_ +
                 GetVerticalLag(vertical + f).shift * pitch_;
    }
    const Index n_sums = rows.count() * columns.count() * kDoubleLanes;
    const Index pitch = pitch_, map_size = channels_ * plane_, end = n_queued_ * map_size;
    for (Index r = 0; r < rows.count(); ++r) {
      const Index top = rows.bounds[r] * pitch, height = rows.bounds[r + 1] * pitch - top;
      for (Index c = 0; c < columns.count(); ++c, sums += kDoubleLanes) {
        RegisterTile<double, kVerticalLags> tile;
        for (Index x = columns.bounds[c]; x < columns.bounds[c + 1]; x += kDoubleLanes) {
          for (Index start = top + x; start < end; start += map_size) {
            Index position = start;
            do {
              tile.AddProducts(left, position, right, position);
            } while ((position += pitch) < start + height);
          }
        }
        tile.ForEach([&](int p, int f) PCANET_INLINE {
          Store(sums + (p * kVerticalLags + f) * n_sums, tile.sums[p][f]);
        });
      }
    }
  }

  // Slides the window over the sums of one lag, and adds each total to its entry of the scatter
  // matrix.
  void AddWindows(Lag horizontal, Lag vertical, const AxisSegments& rows,
                  const AxisSegments& columns, const double* sums) {
    const Index length = columns.count() * kDoubleLanes;
    const Index first = std::max<Index>(0, -horizontal.shift);
    const Index last = patch_.width - 1 - std::max<Index>(0, horizontal.shift);
    double* band = band_.AllocateUninitialized(length);
    for (Index i1 = 0; i1 + vertical.shift < patch_.height; ++i1) {
      for (Index x = 0; x < length; x += kDoubleLanes) {
        Vec<double> total = {};
        for (Index r = i1; r < i1 + rows.window; ++r) total += Load(sums + r * length + x);
        Store(band + x, total);
      }
      const Index row = horizontal.channel * patch_.area() + i1 * patch_.width + horizontal.shift;
      const Index column = vertical.channel * patch_.area() + (i1 + vertical.shift) * patch_.width;
      double total = std::reduce(band + first, band + first + columns.window - 1);
      for (Index j2 = first; j2 <= last; ++j2) {
        total += band[j2 + columns.window - 1];
        scatter_[(row + j2) * dimension_ + column + j2] += total;
        total -= band[j2];
      }
    }
  }

  const Index channels_;
  const Size patch_;
  const Index dimension_;
  Size size_{};
  Index pitch_ = 0, plane_ = 0, capacity_ = 0, n_queued_ = 0;
  double* maps_ = nullptr;
  Buffer<double> values_, sums_, band_, scatter_;
};

}  // namespace

void AddPatchScatter(const HashNetwork& network, const ImageBatch& images, Size patch,
                     double* scatter, int n_threads) {
  const Index stage = std::ssize(network.banks), channels = stage == 0 ? images.channels : 1;
  const Index dimension = channels * patch.area();
  const std::vector<Region> corner_regions =
      network.SplitStageInput(CountWindows(network.GetInputSize(images.size, stage), patch), stage);
  const Index n_regions = std::ssize(corner_regions);
  // The tasks depend only on the shapes and are summed in order, so the thread count has no effect.
  const Size max_size = corner_regions[0].ExtendByPatch(patch).size();
  const Index values_per_image = network.CountInputMaps(stage) * channels * max_size.height *
                                 RoundUp(max_size.width, kDoubleLanes);
  const Index images_per_task =
      CeilDiv(std::max(kQueuedValues, dimension * dimension / 8), values_per_image);

  PerThread<Cascade> cascades(n_threads, network, stage);
  PerThread<ScatterQueue> queues(n_threads, channels, patch);
  const auto sum_task = [&](Index task, int thread) {
    const Region region = corner_regions[task % n_regions].ExtendByPatch(patch);
    const Index first = task / n_regions * images_per_task;
    ScatterQueue& queue = queues[thread];
    queue.StartRegion(region.size());
    for (Index i = first; i < std::min(first + images_per_task, images.count); ++i) {
      cascades[thread].VisitMaps(images.GetView(i, 1), region,
                                 [&](Index, const MapView& maps) { queue.AddMaps(maps, region); });
    }
    queue.Flush();
  };
  ParallelInOrder(CeilDiv(images.count, images_per_task) * n_regions, n_threads, sum_task,
                  [&](Index, int thread) {
                    const double* part = queues[thread].scatter();
                    for (Index i = 0; i < dimension * dimension; ++i) scatter[i] += part[i];
                  });

  std::vector<Index> patch_row(dimension);
  for (Index a = 0; a < dimension; ++a) patch_row[a] = a % patch.area() / patch.width;
  for (Index a = 0; a < dimension; ++a) {
    for (Index b = 0; b < dimension; ++b) {
      if (patch_row[b] < patch_row[a]) scatter[a * dimension + b] = scatter[b * dimension + a];
    }
  }
}

}  // namespace pcanet
