// The type, shapes and parameter layout of one CNN layer.
#pragma once

#include "kernels/pooling/block_pooling.hpp"

namespace pcanet {

struct ActivationShape {
  Index channels;
  Size size;
  Index count() const { return channels * size.area(); }
  bool operator==(const ActivationShape&) const = default;
};

enum class LayerType { kConvolution, kPooling, kDense };
enum class Activation { kNone, kRelu, kSigmoid };

// A layer's parameters are its (fan_in, units) weights, followed by its biases.
struct LayerPlan {
  LayerType type;
  ActivationShape input, output;
  Size window;  // the size of a convolution kernel or a pooling window
  Activation activation;
  Pooling pooling = {};

  // Derives the output shape. If `same` is true, a convolution is padded so that it preserves the
  // size. A pooling layer ignores `units`.
  static LayerPlan Create(LayerType type, ActivationShape input, Index units, Size window,
                          bool same) {
    if (type == LayerType::kDense) return {type, input, {units, {1, 1}}, window, Activation::kNone};
    if (type == LayerType::kPooling) {
      const Size size = CountWindows(input.size, window, window);
      return {type, input, {input.channels, size}, window, Activation::kNone};
    }
    const Size size = same ? input.size : CountWindows(input.size, window);
    return {type, input, {units, size}, window, Activation::kRelu};
  }

  Index fan_in() const {
    return type == LayerType::kDense ? input.count() : input.channels * window.area();
  }
  Index n_parameters() const {
    return type == LayerType::kPooling ? 0 : (fan_in() + 1) * output.channels;
  }
};

}  // namespace pcanet
