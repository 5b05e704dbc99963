// A chain of stages, run depth first on one region so that the feature maps stay in cache.
#pragma once

#include <optional>
#include <vector>

#include "kernels/base/function_ref.hpp"
#include "kernels/pooling/pooling.hpp"
#include "network.hpp"
#include "stage.hpp"
#include "strip_hash.hpp"

namespace pcanet {

class Cascade {
 public:
  // Computes the input maps of stage `depth`, which may be one past the last stage.
  Cascade(const HashNetwork& network, Index depth);

  // Calls visit(map index, maps) for each map in order. Each covers at least `region`.
  void VisitMaps(const MapView& images, Region region,
                 FunctionRef<void(Index, const MapView&)> visit);

 private:
  void VisitStage(Index stage, Index parent, const MapView& input,
                  FunctionRef<void(Index, const MapView&)> visit);

  const HashNetwork& network_;
  std::vector<Stage> stages_;
  std::vector<Region> outputs_;  // the output region of each stage, after pooling
  std::vector<Buffer<float>> pooled_;
};

// Computes the code maps (the paper's decimal maps) of images.
class Hasher {
 public:
  explicit Hasher(const HashNetwork& network);

  // Writes `region` of the (images.interleave, input maps, height, width) array `codes`.
  template <class Code>
  void HashRegion(const MapView& images, Region region, Code* codes);

 private:
  const HashNetwork& network_;
  Cascade cascade_;
  Stage last_stage_;
  std::optional<StripHash> strip_hash_;
};

// Splits a batch into groups of kInterleave images, where that uses the vector lanes better, and
// single images.
class ImageGroups {
 public:
  ImageGroups(const ImageBatch& images, Size map, int n_threads);
  Index size() const { return images_.count - n_interleaved_ * (kInterleave - 1); }
  Index first_image(Index group) const {
    return group + std::min(group, n_interleaved_) * (kInterleave - 1);
  }
  ImageBatch operator[](Index group) const {
    return images_.Slice(first_image(group), group < n_interleaved_ ? kInterleave : 1);
  }

 private:
  const ImageBatch& images_;
  Index n_interleaved_;
};

}  // namespace pcanet
