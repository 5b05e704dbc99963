// Upsamples a pyramid to full resolution. Pixel (y, x) lies at (y, x) / 2^level on a level, and is
// interpolated bilinearly from the four pixels around that position.
#pragma once

#include <span>

#include "pyramid.hpp"

namespace pcanet {

// Writes the (pixel_indices.size(), n_features) features of the given pixels to `out`. Each index
// is y * width + x, and they must be in ascending order.
void ComputePixelFeatures(Pyramid& pyramid, const MapView& image, const uint8_t* valid_mask,
                          std::span<const int64_t> pixel_indices, float* out, int n_threads);

struct LinearHead {
  const float *weights, *intercepts;  // (features, classes) and (classes)
  Index n_classes;
};

// Computes the (classes, height, width) `scores` of `region`, which must start on an even column,
// and each pixel's argmax in `labels`. Each level is scored at its own resolution, and only the
// scores are upsampled.
void ComputePixelScores(Pyramid& pyramid, const MapView& image, const uint8_t* valid_mask,
                        Region region, LinearHead head, float* scores, int32_t* labels,
                        int n_threads);

}  // namespace pcanet
