// The stages of a PCANet, their geometry, and the code maps that they compute.
#pragma once

#include <optional>
#include <vector>

#include "filter_bank.hpp"
#include "kernels/base/image_views.hpp"
#include "kernels/pooling/block_pooling.hpp"

namespace pcanet {

struct HashNetwork {
  std::vector<FilterBank> banks;
  Padding padding;
  std::optional<Pooling> pooling;        // between stages; its windows do not overlap
  std::optional<StripBank> strips = {};  // the last bank, if StripHash is faster for it

  Size pool_size() const { return pooling ? pooling->window : Size{1, 1}; }
  // Return the size and the number of the input maps of `stage`, for one image.
  Size GetInputSize(Size image, Index stage) const;
  Index CountInputMaps(Index stage) const;
  Index last_stage() const { return std::ssize(banks) - 1; }
  // Returns a rough estimate of the clock cycles needed to hash one image.
  double EstimateCycles(Size image) const;
  // Returns regions that cover the input of `stage`, of the given `size`, and are small enough to
  // fit the cache at every earlier stage.
  std::vector<Region> SplitStageInput(Size size, Index stage) const;
};

// Writes the last stage's responses to one image, whose signs form its codes, to the (input maps,
// filters, height, width) array `out`.
void ComputeLastResponses(const HashNetwork& network, const MapView& image, float* out);

// Writes the binary codes to the (images.count, input maps, height, width) array `codes`.
template <class Code>
void ComputeCodeMaps(const HashNetwork& network, const ImageBatch& images, Code* codes,
                     int n_threads);

}  // namespace pcanet
