// Supports the check that float images are finite and within the kernels' range.
#pragma once

#include "image_views.hpp"

namespace pcanet {

// Sets peaks[i] to the maximum absolute value of float image i, or to NaN if it contains a NaN.
void ComputePeakMagnitudes(const ImageBatch& images, double* peaks, int n_threads);

}  // namespace pcanet
