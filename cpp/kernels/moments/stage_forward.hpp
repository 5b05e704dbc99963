// The float32 forward pass of one image region through the stages: convolution, contrast
// normalization, rectification and pooling.
//
// Within a stage, each band of rows passes through all four steps while it is in cache.
#pragma once

#include <optional>

#include "regions.hpp"
#include "stage_ops.hpp"

namespace pcanet {

// Runs the forward pass, and holds the scratch memory of one thread.
class StageForward {
 public:
  // Images are downscaled by `scale`, in (0, 1], as they are read. Regions refer to the downscaled
  // size.
  StageForward(const MomentNetwork& network, double scale) : network_(network), scale_(scale) {}

  // For each cell of each stage, adds v v^T over the pixels of `region` to a lower triangle in
  // `sums`.
  void AddMoments(const MapView& image, Region region, float* sums);

  // Writes the input of stage `stage` to the (height, width, channels) array `out`.
  void ComputeStageInput(const MapView& image, Index stage, float* out);

 private:
  void RunStages(const MapView& image, Region region, Index n_stages, float* sums);
  void RunStage(Index s, const StageRegions& regions, const PaddedWindow& input, float* sums,
                PaddedWindow* next);
  void AddBandMoments(const MomentStage& stage, Size map, Region band, float* sums);
  void PoolRow(Index row, Index channels, PaddedWindow& next);
  float* GetActivations(Index y, Index x) const {
    return activations_.at((y - outputs_.top) % ring_rows_, x - outputs_.left);
  }

  const MomentNetwork& network_;
  double scale_;
  Pooling pooling_{};  // of the current stage
  std::optional<BlockPooler<float>> pooler_;
  PaddedWindow windows_[2];
  Region outputs_{};  // of the current stage
  Index ring_rows_ = 0;
  ChannelsLastView<float> activations_{};  // the last ring_rows_ rows
  Buffer<float> ring_buffer_, responses_, scratch_, gains_, column_sums_;
  BandReader<double> bands_;
  std::vector<Index> offsets_;
};

}  // namespace pcanet
