// Pooling of image planes: gathers their blocks into vector lanes, and scatters the gradients back.
#pragma once

#include "block_pooling.hpp"

namespace pcanet {

// Describes `count` planes whose rows are `pitch` values apart and hold `interleave` interleaved
// images.
struct PoolingLayout {
  Index count;
  Size size;
  Index pitch, interleave;
};

// Pools `input`. The output has the same layout, without padding between rows.
template <class T>
void PoolForward(const T* input, const PoolingLayout& layout, const Pooling& pooling, T* output,
                 int n_threads);

// Adds the gradient with respect to the input to `input_gradient`.
template <class T>
void PoolBackward(const T* output_gradient, const T* input, const PoolingLayout& layout,
                  const Pooling& pooling, T* input_gradient, int n_threads);

// Writes the min(height, width) singular values of each window of `pooling`, in descending order.
// The pooling method must be kSpectral.
template <class T>
void ComputeBlockSingularValues(const T* input, const PoolingLayout& layout, const Pooling& pooling,
                                T* output, int n_threads);

}  // namespace pcanet
