// The forward pass for a batch too small to fill the vector lanes. Each lane takes a band of one
// image's rows, and the threads divide the columns. The same layers run on smaller maps, so the
// results are bitwise identical to those of a large batch.
#pragma once

#include "cnn.hpp"

namespace pcanet {

// Writes the output of `last_layer` to the (images.count, output values) array `out`, for at most
// one image per vector lane.
void ForwardSmallBatch(const CnnPlan& plan, const float* parameters, const ImageBatch& images,
                       Index last_layer, float* out, int n_threads);

}  // namespace pcanet
