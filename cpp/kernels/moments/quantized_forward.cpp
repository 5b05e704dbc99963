#include "quantized_forward.hpp"

#include "kernels/base/parallel.hpp"
#include "kernels/gemm/quad_product.hpp"
#include "kernels/gemm/register_tile.hpp"
#include "kernels/matrices/second_order.hpp"

namespace pcanet {

void QuantizedForward::AddMoments(const MapView& image, Region region, float* sums) {
  RunStages(image, region, std::ssize(network_.stages), sums);
}

void QuantizedForward::ComputeStageInput(const MapView& image, Index stage, float* out) {
  const Size size = network_.GetWorkingSize(image.region.size(), scale_);
  const Region whole = Region::FromSize(size);
  if (stage == 0) return ReadImage(image, {size, whole, whole, whole}, out);
  RunStages(image, whole, stage, nullptr);
  const MomentStage& previous = network_.stages[stage - 1];
  const Size map = network_.GetMapSize(size, stage);
  const float factor = pooled_factor_ / network_.quantization->activation_scale;
  const Index n_filters = previous.n_filters(), n_planes = pooled_.n_planes / 2;
  const Index length = 2 * n_filters * map.width;
  // A store may overrun its channels; a later store overwrites the excess.
  float* row = pixels_.AllocateUninitialized(length);
  for (Index y = 0; y < map.height; ++y, out += length) {
    const uint32_t* quads = pooled_.GetPlane(0) + pooled_.GetOffset(y, 0);
    for (Index i = 0; i < 2 * map.width; ++i) {
      const uint32_t* quad = quads + i / 2 + i % 2 * n_planes * pooled_.plane_pitch;
      for (Index p = 0; p < n_planes; ++p, quad += pooled_.plane_pitch) {
        const auto bytes = Broadcast<uint32_t, 4>(*quad) >> Vec<uint32_t, 4>{0, 8, 16, 24} & 0xFF;
        const auto values = __builtin_convertvector(Vec<int32_t, 4>(bytes), Vec<float, 4>);
        Store(row + i * n_filters + 4 * p, factor * values);
      }
    }
    std::copy_n(row, length, out);
  }
}

// Runs the first `n_stages` stages, and leaves the input of the next stage, if any, in pooled_.
void QuantizedForward::RunStages(const MapView& image, Region region, Index n_stages, float* sums) {
  const Index depth = std::min(n_stages + 1, std::ssize(network_.stages));
  const Size size = network_.GetWorkingSize(image.region.size(), scale_);
  const std::vector<StageRegions> plan = PlanStageRegions(network_, size, region, depth);
  for (Index s = 0; s < n_stages; ++s) {
    InterruptScope::CheckInterrupt();
    const MomentStage& stage = network_.stages[s];
    const Index n_filters = stage.n_filters(), n_padded = stage.n_padded_filters();
    activations_.Reset(plan[s].outputs, GetPaddedInputs(s, plan[s]).width(), n_padded / 2);
    float* responses = responses_.AllocateUninitialized(n_padded * kBlockPixels);
    std::fill(responses + n_filters * kBlockPixels, responses + n_padded * kBlockPixels, 0.f);
    if (s == 0) {
      ConvolveImage(image, plan[s]);
    } else {
      ProjectPooled(s, plan[s]);
      ConvolveProjected(s, plan[s]);
    }
    if (sums) {
      AddCellMoments(stage, plan[s], sums);
      sums += stage.n_sums();
    }
    if (s + 1 == depth) break;
    const Region padded = GetPaddedInputs(s + 1, plan[s + 1]);
    pooled_.Reset(padded, padded.width(), activations_.n_planes);
    pooled_factor_ = PoolQuadPlanes(activations_, network_.GetPoolingWindow(plan[s].map),
                                    plan[s + 1].inputs, pooled_, pooling_scratch_);
  }
}

// Writes the standardized `regions.inputs` to the (height, width, channels) array `out`.
void QuantizedForward::ReadImage(const MapView& image, const StageRegions& regions, float* out) {
  const Index channels = network_.stages[0].bank.shape().channels;
  const ChannelsLastView<float> view = {out, regions.inputs.width() * channels, channels};
  if (image.type == PixelType::kUint8) {
    byte_reader_.ReadBands(network_.bands, image, regions.map, regions.inputs, view);
  } else {
    band_reader_.ReadBands(network_.bands, image, regions.map, regions.inputs, view);
  }
}

void QuantizedForward::ConvolveImage(const MapView& image, const StageRegions& regions) {
  const MomentStage& stage = network_.stages[0];
  const auto [n_filters, channels, patch] = stage.bank.shape();
  const Region inputs = regions.inputs, padded = GetPaddedInputs(0, regions);
  float* pixels = pixels_.AllocateUninitialized(inputs.size().area() * channels);
  ReadImage(image, regions, pixels);
  const MapView view = {pixels, PixelType::kFloat32,       inputs,   channels, 1,
                        1,      inputs.width() * channels, channels, 0};
  const Index pitch = padded.width(), plane_pitch = padded.size().area();
  float* planes = planes_.ReserveZeroed(channels * plane_pitch + kBlockPixels);
  for (Index c = 0; c < channels; ++c)
    view.ReadPaddedChannel(c, padded, Padding::kEdge, planes + c * plane_pitch, pitch);

  offsets_ = MakeWindowOffsets(channels, plane_pitch, patch.height, pitch, patch.width, 1);
  const Taps<float> taps = {offsets_.data(), network_.quantization->first_filters.data(),
                            std::ssize(offsets_), n_filters};
  float* responses = responses_.data();
  const float* biases = stage.biases.data();
  const Index end = activations_.GetOffset(regions.outputs.bottom - 1, regions.outputs.right);
  for (Index offset = 0; offset < end; offset += kBlockPixels) {
    Correlate(planes + offset, {1, kBlockPixels, 0, 0}, taps, 0, taps.n_filters,
              [=](Index f, Index x, Index, FloatVec sums)
                  PCANET_INLINE { Store(responses + f * kBlockPixels + x, sums + biases[f]); });
    NormalizeAndRectifyBlock(network_, stage, responses, activations_, offset);
  }
}

void QuantizedForward::ProjectPooled(Index s, const StageRegions& regions) {
  const QuantizedLayer& layer = network_.quantization->stages[s - 1].projection;
  const Region inputs = regions.inputs;
  projected_.Reset(pooled_.region, pooled_.row_pitch, layer.pitch / 4);
  offsets_ = MakeWindowOffsets(pooled_.n_planes, pooled_.plane_pitch, 1, 0, 1, 0);
  int32_t* sums = sums_.AllocateUninitialized(layer.pitch * kBlockPixels);
  const Index end = pooled_.GetOffset(inputs.bottom - 1, inputs.right);
  for (Index offset = pooled_.GetOffset(inputs.top, inputs.left); offset < end;
       offset += kBlockPixels) {
    const QuadProduct product = {layer.weights.data(), layer.pitch, pooled_.GetPlane(0) + offset,
                                 offsets_.data(), std::ssize(offsets_)};
    product.Compute(layer.pitch, kBlockPixels, false, sums, kBlockPixels);
    RequantizeBlock(layer, sums, pooled_factor_, projected_, offset);
  }
  projected_.PadEdges(inputs);
}

void QuantizedForward::ConvolveProjected(Index s, const StageRegions& regions) {
  const MomentStage& stage = network_.stages[s];
  const QuantizedLayer& layer = network_.quantization->stages[s - 1].filters;
  const Size patch = stage.bank.shape().size;
  offsets_ = MakeWindowOffsets(projected_.n_planes, projected_.plane_pitch, patch.height,
                               projected_.row_pitch, patch.width, 1);
  int32_t* sums = sums_.AllocateUninitialized(layer.pitch * kBlockPixels);
  const Index end = activations_.GetOffset(regions.outputs.bottom - 1, regions.outputs.right);
  for (Index offset = 0; offset < end; offset += kBlockPixels) {
    const QuadProduct product = {layer.weights.data(), layer.pitch, projected_.GetPlane(0) + offset,
                                 offsets_.data(), std::ssize(offsets_)};
    product.Compute(layer.pitch, kBlockPixels, false, sums, kBlockPixels);
    DequantizeBlock(layer, sums, responses_.data());
    NormalizeAndRectifyBlock(network_, stage, responses_.data(), activations_, offset);
  }
}

void QuantizedForward::AddCellMoments(const MomentStage& stage, const StageRegions& regions,
                                      float* sums) {
  const Region owned = regions.owned;
  const float scale = network_.quantization->activation_scale;
  for (Index cell_index = 0; cell_index < stage.cells * stage.cells; ++cell_index) {
    const Region cell = GetCellRegion(regions.map, {stage.cells, stage.cells}, cell_index);
    const Index left = std::max(cell.left, owned.left), right = std::min(cell.right, owned.right);
    offsets_.clear();
    for (Index y = std::max(cell.top, owned.top); y < std::min(cell.bottom, owned.bottom); ++y)
      AppendSampledPixels(network_, cell, y, left, right, activations_.GetOffset(y, 0), 1,
                          offsets_);
    moments_.AddOuterProducts(stage, activations_, offsets_, 1 / (scale * scale),
                              sums + cell_index * stage.pitch() * stage.pitch());
  }
}

}  // namespace pcanet
