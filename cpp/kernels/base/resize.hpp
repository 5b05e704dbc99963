// Resizes images with the arithmetic of Pillow's Image.resize, on which saved models depend. The
// horizontal pass comes first, and each pass rounds to the pixel type.
#pragma once

#include "axis_filters.hpp"
#include "geometry.hpp"

namespace pcanet {

// `input` and `output` are (count, height, width, channels) arrays of uint8_t or float.
template <class Pixel>
void ResizeImages(const Pixel* input, TensorShape shape, Size size, ResamplingKernel kernel,
                  Pixel* output, int n_threads);

}  // namespace pcanet
