// The int8 forward pass of one image region through the stages.
//
// The first convolution is in float32, so that the input keeps its precision. The activations have
// 7 bits, and the later convolutions and all moments are integer products.
#pragma once

#include "band_reader.hpp"
#include "quantized_ops.hpp"

namespace pcanet {

// Runs the forward pass, and holds the scratch memory of one thread. See StageForward for the
// methods.
class QuantizedForward {
 public:
  QuantizedForward(const MomentNetwork& network, double scale) : network_(network), scale_(scale) {}

  void AddMoments(const MapView& image, Region region, float* sums);
  void ComputeStageInput(const MapView& image, Index stage, float* out);

 private:
  void RunStages(const MapView& image, Region region, Index n_stages, float* sums);
  void ReadImage(const MapView& image, const StageRegions& regions, float* out);
  void ConvolveImage(const MapView& image, const StageRegions& regions);
  void ProjectPooled(Index s, const StageRegions& regions);
  void ConvolveProjected(Index s, const StageRegions& regions);
  void AddCellMoments(const MomentStage& stage, const StageRegions& regions, float* sums);
  Region GetPaddedInputs(Index s, const StageRegions& regions) const {
    return regions.outputs.PadForPatch(network_.stages[s].bank.shape().size);
  }

  const MomentNetwork& network_;
  double scale_;
  BandReader<float> byte_reader_;
  BandReader<double> band_reader_;
  QuadPlanes activations_, pooled_, projected_;
  float pooled_factor_ = 1;  // turns pooled_ into mean activations
  QuadMoments moments_;
  Buffer<float> pixels_, planes_, responses_;
  Buffer<int32_t> sums_;
  Buffer<uint32_t> pooling_scratch_;
  std::vector<Index> offsets_;
};

}  // namespace pcanet
