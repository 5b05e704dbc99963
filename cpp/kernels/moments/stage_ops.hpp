// The row-wise operations of a stage: padding, normalization and rectification.
#pragma once

#include "band_reader.hpp"
#include "network.hpp"

namespace pcanet {

// A region of a channels-last feature map, with a margin for the padding of a convolution.
struct PaddedWindow {
  Region valid, padded;
  ChannelsLastView<float> pixels;
  Buffer<float> memory;

  void Reset(Region valid_region, Region outputs, Size patch, Index pixel_pitch);
  float* at(Index y, Index x) const { return pixels.at(y - padded.top, x - padded.left); }
  ChannelsLastView<float> GetView(Region part) const {
    return {at(part.top, part.left), pixels.row_pitch, pixels.pixel_pitch};
  }
  void PadEdges();
};

// For each of `count` pixels with responses r, computes the gain g = (mean r^2 +
// contrast_floor)^(-1/4) and writes v = [max(g r, 0), max(-g r, 0), 0.5], padded with zeros. Writes
// up to two vectors past the last pixel.
void NormalizeAndRectify(const MomentStage& stage, float contrast_floor, const float* responses,
                         Index count, float* out, Index out_pitch, Buffer<float>& scratch);

}  // namespace pcanet
