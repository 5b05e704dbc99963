// Histograms of color and local contrast, to which the signs of zero-mean filters are invariant.
//
// The planes of an image are its channels, followed by the differences between channels whose
// indices differ by 1 or 2. Each plane x gives two axes: x, and the contrast sqrt(|x - above| + |x
// - left|).
#pragma once

#include "kernels/base/image_views.hpp"

namespace pcanet {

Index CountColorAxes(Index channels);

// Writes the values of each axis to the (images.count, axes, height, width) array `out`.
void ComputeColorAxes(const ImageBatch& images, float* out);

struct ColorBins {
  // The (axes, 2) minimum and maximum of the bins. Values outside count toward the first or last
  // bin.
  std::vector<double> ranges;
  Index n_bins = 0;

  Index n_axes() const { return std::ssize(ranges) / 2; }
  Index n_columns() const { return n_axes() * n_bins; }
};

// Adds the histograms to the (images.count, axes, n_bins) array `counts`.
void CountColors(const ImageBatch& images, const ColorBins& bins, int32_t* counts, int n_threads);

}  // namespace pcanet
