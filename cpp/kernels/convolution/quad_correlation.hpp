// Cross-correlation with large kernels, 2x2 outputs at a time, in 9/16 of the multiplications.
//
// Along one axis, with taps and pixels taken in pairs,
//
//   y0 = g0 x0 + g1 x1 = g0 (x0 - x1) + (g0 + g1) x1
//   y1 = g0 x1 + g1 x2 =                (g0 + g1) x1 + g1 (x2 - x1)
//
// needs three multiplications instead of four. Applied to both axes, this gives nine terms, each a
// correlation of half the size.
#pragma once

#include "kernels/base/buffer.hpp"
#include "kernels/base/geometry.hpp"

namespace pcanet {

// Operates on feature maps with one image in each vector lane.
class QuadCorrelation {
 public:
  // `bank` is the shape of the filters, and `source` the size of the input maps including padding.
  QuadCorrelation(TensorShape bank, Size source);

  // Returns whether the saved multiplications outweigh the input and output transforms.
  static bool IsProfitable(TensorShape bank);

  // Sets out[filter] = max(0, bias + correlation). `parameters` holds the (tap, filter) weights,
  // followed by the biases.
  void CorrelateAndRectify(const float* parameters, const float* input, float* out);

 private:
  void TransformWeights(const float* weights);
  void TransformInput(const float* input);

  const TensorShape bank_;
  const Size input_size_, output_size_, half_kernel_, quad_grid_, plane_size_;
  const std::vector<Index> offsets_;
  Buffer<float> weights_, planes_, sums_;
};

}  // namespace pcanet
