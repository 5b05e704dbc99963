// Extracts patches as matrix rows, without padding: (n, c, h, w) -> (n, patches, c * k1 * k2).
#pragma once

#include "kernels/base/geometry.hpp"

namespace pcanet {

// If `remove_mean` is true, the mean of each channel of each patch is subtracted from it.
template <class T>
void Im2col(const T* input, TensorShape shape, Size patch, Size stride, bool remove_mean, T* output,
            int n_threads);

}  // namespace pcanet
