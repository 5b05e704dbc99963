// The MomentNet transform: from images to the square roots of the second-moment matrices of their
// cells.
#pragma once

#include "feature_encoder.hpp"
#include "kernels/base/image_views.hpp"
#include "network.hpp"

namespace pcanet {

// Writes one feature vector to `out` for each image of each batch, downscaled by `scale`. For each
// stage and cell, `encoder` receives the upper triangle of the square root in row-major order, with
// the off-diagonal entries multiplied by sqrt(2).
void ExtractMoments(const MomentNetwork& network, const FeatureEncoder& encoder,
                    const std::vector<ImageBatch>& batches, double scale, float* out,
                    int n_threads);

// Writes the input of stage `stage` to the (images.count, height, width, channels) array `out`.
void ComputeStageInputs(const MomentNetwork& network, const ImageBatch& images, double scale,
                        Index stage, float* out, int n_threads);

}  // namespace pcanet
