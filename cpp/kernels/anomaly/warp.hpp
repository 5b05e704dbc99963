// Affine warps of channels-last images, with bilinear interpolation.
#pragma once

#include <array>

#include "kernels/base/geometry.hpp"

namespace pcanet {

// Output pixel (y, x) is the input at row m[0] y + m[1] x + m[2], column m[3] y + m[4] x + m[5].
using AffineMatrix = std::array<double, 6>;

// Positions beyond the edge of `image` take the nearest pixel, or give 0 without `pad_edges`.
void WarpImage(const float* image, Size size, Index channels, const AffineMatrix& matrix,
               bool pad_edges, float* out, Size out_size);

}  // namespace pcanet
