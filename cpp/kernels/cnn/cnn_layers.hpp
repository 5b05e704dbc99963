// The layers of a CNN, for a group of images with one image in each vector lane.
//
// Activations have shape (channels, height, width, lanes), so every kernel size and map width fills
// whole vectors. A layer belongs to one thread, and stores what its backward pass needs.
#pragma once

#include <memory>

#include "kernels/simd/simd.hpp"
#include "layer_plan.hpp"

namespace pcanet {

inline constexpr Index kImagesPerGroup = kLanes<float>;

struct PassOptions {
  bool training;
  uint64_t seed;  // for stochastic pooling
};

class Layer {
 public:
  static std::unique_ptr<Layer> Create(const LayerPlan& plan);
  virtual ~Layer() = default;

  // Returns the output. `input` must remain unchanged until Backward has run.
  virtual const float* Forward(const float* parameters, const float* input, PassOptions pass) = 0;

  // Computes the gradient of the parameters, and of the input unless `input_gradient` is null. May
  // overwrite `output_gradient`.
  virtual void Backward(const float* parameters, float* output_gradient, float* gradient,
                        float* input_gradient) = 0;
};

}  // namespace pcanet
