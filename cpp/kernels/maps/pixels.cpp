#include "pixels.hpp"

#include "kernels/gemm/tile_product.hpp"

namespace pcanet {
namespace {

// The position of an image row, or column, on a level: between `upper_index` - 1, with weight
// `lower_weight`, and `upper_index`.
struct LinearInterpolation {
  Index upper_index;
  float lower_weight;

  LinearInterpolation(Index position, Index level, Index axis_size) {
    const Index step = Index{1} << level;
    upper_index = std::min((position + step - 1) >> level, axis_size - 1);
    lower_weight = float(std::max<Index>(0, upper_index * step - position)) / float(step);
  }
};

// One plane of scores for each class, over a region of a level.
struct ScorePlanes {
  float* data;
  Region region;

  float* row(Index k, Index y) const {
    return data + (k * region.height() + y - region.top) * region.width();
  }
};

void AddUpsampledRow(const ScorePlanes& coarse, const ScorePlanes& fine, Index k, Index y,
                     Buffer<float>& scratch) {
  const float* upper = coarse.row(k, y / 2);
  const float* lower = coarse.row(k, std::min((y + 1) / 2, coarse.region.bottom - 1));
  const Index first = fine.region.left / 2, count = fine.region.width();
  const Index length = std::min(count / 2 + 1, coarse.region.right - first);
  float* __restrict interpolated = scratch.AllocateUninitialized(length + 1);
  for (Index x = 0; x < length; ++x) interpolated[x] = 0.5f * (upper[first + x] + lower[first + x]);
  interpolated[length] = interpolated[length - 1];
  float* __restrict out = fine.row(k, y);
  for (Index x = 0; x < count / 2; ++x) {
    out[2 * x] += interpolated[x];
    out[2 * x + 1] += 0.5f * (interpolated[x] + interpolated[x + 1]);
  }
  if (count % 2) out[count - 1] += interpolated[count / 2];
}

void ComputeArgmax(const ScorePlanes& scores, Index n_classes, Index y, int32_t* __restrict labels,
                   Buffer<float>& scratch) {
  const Index count = scores.region.width();
  float* __restrict max_scores = scratch.AllocateUninitialized(count);
  std::copy_n(scores.row(0, y), count, max_scores);
  std::fill_n(labels, count, 0);
  for (int32_t k = 1; k < n_classes; ++k) {
    const float* values = scores.row(k, y);
    for (Index x = 0; x < count; ++x) {
      labels[x] = values[x] > max_scores[x] ? k : labels[x];
      max_scores[x] = Max(values[x], max_scores[x]);
    }
  }
}

}  // namespace

void ComputePixelFeatures(Pyramid& pyramid, const MapView& image, const uint8_t* valid_mask,
                          std::span<const int64_t> pixel_indices, float* out, int n_threads) {
  const Size size = image.region.size();
  const auto find_first_in_row = [&](Index y) {
    return std::ranges::lower_bound(pixel_indices, y * size.width) - pixel_indices.begin();
  };
  pyramid.VisitRows(image, valid_mask, n_threads, [&](const LevelRow& row, int) {
    const Size map = pyramid.network().GetMapSize(size, row.level);
    const Index step = Index{1} << row.level, width = pyramid.CountLevelFeatures(row.level);
    const Index bottom = row.y + 1 == map.height ? size.height : row.y * step + 1;
    for (Index i = find_first_in_row((row.y - 1) * step + 1), end = find_first_in_row(bottom);
         i < end; ++i) {
      const LinearInterpolation vertical(pixel_indices[i] / size.width, row.level, map.height);
      const LinearInterpolation horizontal(pixel_indices[i] % size.width, row.level, map.width);
      if (horizontal.upper_index < row.left || horizontal.upper_index >= row.right) continue;
      const Index right = (horizontal.upper_index - row.left) * row.pitch;
      const Index left = horizontal.lower_weight > 0 ? right - row.pitch : right;
      const auto interpolate_row = [=](const float* pixels) {
        return Load(pixels + left) * horizontal.lower_weight +
               Load(pixels + right) * (1 - horizontal.lower_weight);
      };
      float* features = out + i * pyramid.n_features() + pyramid.GetFeatureOffset(row.level);
      for (Index c = 0; c < width; c += kFloatLanes) {
        const FloatVec value = interpolate_row(row.above + c) * vertical.lower_weight +
                               interpolate_row(row.pixels + c) * (1 - vertical.lower_weight);
        StoreUpTo(features + c, value, width - c);
      }
    }
  });
}

void ComputePixelScores(Pyramid& pyramid, const MapView& image, const uint8_t* valid_mask,
                        Region region, LinearHead head, float* scores, int32_t* labels,
                        int n_threads) {
  const Index n_classes = head.n_classes, pitch = RoundUp(n_classes, kFloatLanes);
  const Buffer<float> weights(pyramid.n_features() * pitch);
  for (Index f = 0; f < pyramid.n_features(); ++f) {
    std::copy_n(head.weights + f * n_classes, n_classes, &weights[f * pitch]);
  }
  std::vector<ScorePlanes> levels = {{scores, region}};
  std::vector<Buffer<float>> level_buffers(pyramid.n_levels()), scratches(n_threads);
  for (Index level = 1; level < pyramid.n_levels(); ++level) {
    const Size map = pyramid.network().GetMapSize(image.region.size(), level);
    levels.push_back({level_buffers[level].AllocateUninitialized(n_classes * map.area()),
                      Region::FromSize(map)});
  }

  pyramid.VisitRows(image, valid_mask, n_threads, [&](const LevelRow& row, int thread) {
    const ScorePlanes& planes = levels[row.level];
    const Index left = std::max(row.left, planes.region.left);
    const Index count = std::min(row.right, planes.region.right) - left;
    if (count <= 0 || row.y < planes.region.top || row.y >= planes.region.bottom) return;
    const TileProduct<float, StridedOffsets, StridedOffsets> product = {
        row.pixels + (left - row.left) * row.pitch,
        row.pitch,
        {1},
        &weights[pyramid.GetFeatureOffset(row.level) * pitch],
        {pitch},
        pyramid.CountLevelFeatures(row.level)};
    float* sums = scratches[thread].AllocateUninitialized(count * pitch);
    product.ComputeTiles(count, n_classes, false, RowMajorStore<float>{sums, pitch});
    for (Index k = 0; k < n_classes; ++k) {
      const float intercept = row.level == 0 ? head.intercepts[k] : 0;
      float* out = planes.row(k, row.y) + (left - planes.region.left);
      for (Index x = 0; x < count; ++x) out[x] = sums[x * pitch + k] + intercept;
    }
  });

  for (Index level = pyramid.n_levels() - 2; level >= 0; --level) {
    const ScorePlanes& fine = levels[level];
    const Index width = fine.region.width();
    ParallelRanges(fine.region.height(), n_classes * width, n_threads,
                   [&](Index begin, Index end, int thread) {
                     for (Index i = begin; i < end; ++i) {
                       const Index y = fine.region.top + i;
                       for (Index k = 0; k < n_classes; ++k) {
                         AddUpsampledRow(levels[level + 1], fine, k, y, scratches[thread]);
                       }
                       if (level == 0) {
                         ComputeArgmax(fine, n_classes, y, labels + i * width, scratches[thread]);
                       }
                     }
                   });
  }
}

}  // namespace pcanet
