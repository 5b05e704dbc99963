#include "feature_encoder.hpp"

#include "kernels/simd/simd.hpp"

namespace pcanet {
namespace {

// Sorts each column of a (size, count) table by odd-even transposition sort.
void SortColumns(float* table, Index size, Index count) {
  for (Index round = 0; round < size; ++round) {
    for (Index j = round % 2; j + 1 < size; j += 2) {
      float* __restrict lower = table + j * count;
      float* __restrict upper = lower + count;
      for (Index i = 0; i < count; ++i) {
        const float a = lower[i], b = upper[i];
        lower[i] = Min(a, b);
        upper[i] = Max(a, b);
      }
    }
  }
}

}  // namespace

Index FeatureEncoder::n_columns() const {
  Index total = 0;
  for (const Orbits& group : orbits)
    total += average_orbits ? group.count() : std::ssize(group.indices);
  return total;
}

void FeatureEncoder::EncodeFeatures(const float* entries, float* features) const {
  float* out = features;
  for (const Orbits& group : orbits) {
    const Index count = group.count();
    const int32_t* indices = group.indices.data();
    for (Index i = 0; i < (average_orbits ? count : group.size * count); ++i)
      out[i] = entries[indices[i]];
    if (average_orbits) {
      for (Index member = 1; member < group.size; ++member) {
        for (Index i = 0; i < count; ++i) out[i] += entries[indices[member * count + i]];
      }
      // Dividing the sum by sqrt(size) preserves the norm of an orbit whose entries are equal.
      const float weight = 1 / std::sqrt(float(group.size));
      for (Index i = 0; i < count; ++i) out[i] *= weight;
      out += count;
    } else {
      SortColumns(out, group.size, count);
      out += group.size * count;
    }
  }
  if (centers.empty()) return;
  const Index size = out - features, vectorized_size = size / kFloatLanes * kFloatLanes;
  for (Index i = 0; i < size; ++i) features[i] = (features[i] - centers[i]) * gains[i];
  FloatVec squares = {};
  for (Index i = 0; i < vectorized_size; i += kFloatLanes)
    squares = Fma(Load(features + i), Load(features + i), squares);
  for (Index i = vectorized_size; i < size; ++i) squares[0] += features[i] * features[i];
  const float norm = std::sqrt(SumLanes(squares)), scale = norm > 0 ? 1 / norm : 0;
  for (Index i = 0; i < size; ++i) features[i] *= scale;
}

}  // namespace pcanet
