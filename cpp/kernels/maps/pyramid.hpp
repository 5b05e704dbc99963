// Per-pixel features of an image, on a pyramid in which each level has half the size of the
// previous one.
//
// A pixel of level 0 holds [activations of stage 0, intensity features, bands]. A pixel of a later
// level holds the activations of its stage, if it has one, followed by the 3x3 means of the
// previous level. Nodata pixels hold zeros and are excluded from the means.
#pragma once

#include "kernels/base/parallel.hpp"
#include "kernels/moments/regions.hpp"
#include "kernels/moments/stage_ops.hpp"

namespace pcanet {

// Columns [left, right) of row `y` of a level. The row above and the pixel to the left are also
// readable.
struct LevelRow {
  Index level, y, left, right;
  const float *above, *pixels;  // at column `left`
  Index pitch;
};

// Reuses its buffers between images, so it is not thread-safe.
class Pyramid {
 public:
  using RowVisitor = FunctionRef<void(const LevelRow&, int thread)>;

  // The intensity features are t / sqrt(1 + t^2), where t is the response to the 1x1
  // `intensity_filters` plus `intensity_biases`.
  Pyramid(const MomentNetwork& network, ChannelsLastBank intensity_filters,
          std::vector<float> intensity_biases, Index n_levels);

  const MomentNetwork& network() const { return network_; }
  Index n_levels() const { return std::ssize(feature_offsets_) - 1; }
  Index n_features() const { return feature_offsets_.back(); }
  // Returns the index of the level's first feature in the concatenation of all levels.
  Index GetFeatureOffset(Index level) const { return feature_offsets_[level]; }
  Index CountLevelFeatures(Index level) const {
    return feature_offsets_[level + 1] - feature_offsets_[level];
  }

  // Calls `visit` on row segments that cover each level exactly once. `valid_mask` is a (height,
  // width) mask, or null if all pixels are valid.
  void VisitRows(const MapView& image, const uint8_t* valid_mask, int n_threads, RowVisitor visit);

 private:
  struct LevelInput {
    PaddedWindow window;
    std::vector<uint8_t> valid_mask;  // empty if all pixels are valid
  };
  struct Scratch {
    BandReader<double> bands;
    Buffer<float> responses, intensities, ring_buffer, column_sums, terms, gains;
  };

  const MomentStage* GetStage(Index level) const;
  Size GetPatchSize(Index level) const;
  Index GetPixelPitch(Index level) const;
  void FillNodata(LevelInput& input, Size patch, int n_threads) const;
  void ComputeBlock(Index level, Region block, Scratch& scratch, RowVisitor visit, int thread);
  void AppendInputFeatures(Index level, Index y, Region region, float* row, Scratch& scratch) const;
  void PoolRow(Index level, Index pooled_y, Region block, Index first_column,
               const float* const* rows, Scratch& scratch);

  const MomentNetwork& network_;
  ChannelsLastBank intensity_filters_;
  std::vector<float> intensity_biases_;
  std::vector<Index> feature_offsets_;
  std::vector<LevelInput> inputs_;
  std::vector<Scratch> scratches_;
};

}  // namespace pcanet
