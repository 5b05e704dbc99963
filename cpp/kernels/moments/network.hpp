// The stages of a MomentNet, and the geometry that follows from them.
#pragma once

#include <optional>
#include <vector>

#include "kernels/convolution/channels_last.hpp"
#include "kernels/matrices/square_root.hpp"
#include "kernels/pooling/block_pooling.hpp"

namespace pcanet {

inline constexpr Index kMaxPoolingWindow = 9;
// The last entry of a pixel's vector v, which adds the first moments to the second-moment matrix.
inline constexpr float kConstantEntry = 0.5f;

// A convolution of 7-bit inputs with 8-bit weights. Output f is scales[f] * sum + biases[f].
struct QuantizedLayer {
  // `values` has the given shape, and the other two have one value for each filter. The channels of
  // each of the `n_parts` equal parts of the input are padded to `part_pitch`, a multiple of 4.
  QuantizedLayer(const int8_t* values, TensorShape shape, Index n_parts, Index part_pitch,
                 std::vector<float> output_scales, std::vector<float> output_biases);

  Index pitch;                        // the number of filters, rounded up to a multiple of 4
  std::vector<uint32_t> weights;      // (input planes, height, width, pitch) quads
  std::vector<float> scales, biases;  // padded with zeros
};

// A stage after the first, in the int8 network. The outputs of `projection`, rounded and clipped to
// [1, 127], are the inputs of `filters`.
struct QuantizedStage {
  QuantizedLayer projection, filters;
};

// The arrays of the int8 network.
struct Quantization {
  float activation_scale;            // the integer that stands for an activation of 1
  std::vector<float> first_filters;  // (channels, height, width, filters)
  std::vector<QuantizedStage> stages;
};

struct MomentStage {
  // `filters` has the given shape, and `filter_biases` one value for each filter.
  MomentStage(const double* filters, TensorShape shape, std::vector<float> filter_biases,
              Index grid_size);

  ChannelsLastBank bank;
  std::vector<float> biases;  // padded with zeros to bank.pitch()
  Index cells;  // the cells per side of the grid; 0 if the stage contributes no features

  Index n_filters() const { return bank.shape().count; }
  // The length of a pixel's vector v: the positive and negative part of each response, and a
  // constant.
  Index side() const { return 2 * n_filters() + 1; }
  Index pitch() const;
  // In the int8 network, the number of channels of either sign. It leaves room for the constant.
  Index n_padded_filters() const { return RoundUp(n_filters() + 1, 4); }
  Index n_sums() const { return cells * cells * pitch() * pitch(); }
  Index n_entries() const { return cells * cells * side() * (side() + 1) / 2; }
};

// The bands x of an image become (x - offsets) * scales, multiplied by `projection` unless it is
// empty.
struct BandTransform {
  std::vector<double> offsets, scales;
  std::vector<float> projection;  // (bands, channels rounded up to whole vectors)

  // Copies the (bands, channels) `matrix` to `projection`, padding each row with zeros.
  void SetProjection(const double* matrix, Index channels);
};

struct MomentNetwork {
  BandTransform bands;
  std::vector<MomentStage> stages;
  Pooling pooling;  // between the stages, at stride 2, with edge padding
  RootAccuracy root;
  float contrast_floor;
  // A cell with at least this many pixels is subsampled on a checkerboard.
  Index min_subsampled_area;
  double max_side;  // an image with a larger area than this side's square is downscaled to it
  std::optional<Quantization> quantization;  // empty for the float32 network

  // Returns the size to which `image` is downscaled, at the factor `scale`.
  Size GetWorkingSize(Size image, double scale) const;
  // Returns the pooling window for `map`. It grows by one pixel along an axis where the windows
  // would otherwise not be symmetric under a flip.
  Size GetPoolingWindow(Size map) const {
    const Size nominal = pooling.window;
    return {nominal.height + (map.height + nominal.height) % 2,
            nominal.width + (map.width + nominal.width) % 2};
  }
  // Returns the size of the input of stage `stage`, which may be one past the last.
  Size GetMapSize(Size image, Index stage) const {
    return {CeilDiv(image.height, Index{1} << stage), CeilDiv(image.width, Index{1} << stage)};
  }
  Index SumOverStages(Index (MomentStage::*count)() const) const {
    Index total = 0;
    for (const MomentStage& stage : stages) total += (stage.*count)();
    return total;
  }
};

}  // namespace pcanet
