// The geometry of the forward pass: the regions of an image, and the pixels that a cell samples.
//
// A region recomputes the halo that it needs from its neighbors, so regions are independent and the
// memory use does not depend on the image size.
#pragma once

#include "network.hpp"

namespace pcanet {

// Returns regions of nearly equal size that cover `image`. They depend only on its size and the
// number of stages.
std::vector<Region> SplitImageIntoRegions(const MomentNetwork& network, Size image);

struct StageRegions {
  Size map;
  Region inputs, outputs;  // the pixels that the stage reads and computes
  Region owned;            // the outputs that contribute to its moments
};

// Returns the regions that `region` of `image` requires in each of the first `n_stages` stages.
std::vector<StageRegions> PlanStageRegions(const MomentNetwork& network, Size image, Region region,
                                           Index n_stages);

// Returns the number of pixels of `cell` that contribute to its moments.
Index CountSampledPixels(const MomentNetwork& network, Region cell);

// Appends row_offset + x * pixel_pitch to `offsets` for each column x in [left, right) of row `y`
// that contributes to the moments of `cell`.
void AppendSampledPixels(const MomentNetwork& network, Region cell, Index y, Index left,
                         Index right, Index row_offset, Index pixel_pitch,
                         std::vector<Index>& offsets);

// Returns the pixels, after pooling at stride 2, whose centers lie in `region`.
inline Region HalveRegion(Region region) {
  return {CeilDiv(region.top, 2), CeilDiv(region.bottom, 2), CeilDiv(region.left, 2),
          CeilDiv(region.right, 2)};
}

}  // namespace pcanet
