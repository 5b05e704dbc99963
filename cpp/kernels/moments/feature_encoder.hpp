// Turns the matrix square roots of an image into its feature vector: invariant to flips and
// 90-degree rotations, centered, and of unit length.
#pragma once

#include <vector>

#include "kernels/base/buffer.hpp"

namespace pcanet {

// Orbits of `size` entries each, which flips and 90-degree rotations of an image permute.
struct Orbits {
  Index size;
  std::vector<int32_t> indices;  // (size, count)

  Index count() const { return std::ssize(indices) / size; }
};

struct FeatureEncoder {
  Index n_entries;
  std::vector<Orbits> orbits;
  bool average_orbits;  // if true, an orbit contributes its mean, and otherwise its sorted entries
  // Feature v becomes (v - center) * gain, and the vector is then normalized to unit length. If
  // these are empty, both steps are skipped.
  std::vector<float> centers, gains;

  Index n_columns() const;
  void EncodeFeatures(const float* entries, float* features) const;
};

}  // namespace pcanet
