#include "mahalanobis.hpp"

#include "kernels/base/buffer.hpp"
#include "kernels/simd/simd.hpp"

namespace pcanet {
namespace {

float ComputeWhitenedNorm(const float* residuals, const float* factor, Index n_features,
                          Index pitch) {
  constexpr Index kVectors = kFactorAlignment / kFloatLanes;
  FloatVec squares = {};
  for (Index column = 0; column < pitch; column += kFactorAlignment) {
    FloatVec sums[2][kVectors] = {};  // two accumulators hide the latency of addition
    const auto add_row = [&](Index row, int accumulator) PCANET_INLINE {
      for (Index v = 0; v < kVectors; ++v) {
        const FloatVec entries = Load(factor + row * pitch + column + v * kFloatLanes);
        sums[accumulator][v] = Fma(Broadcast(residuals[row]), entries, sums[accumulator][v]);
      }
    };
    const Index n_rows = std::min(n_features, column + kFactorAlignment);
    for (Index row = 0; row + 1 < n_rows; row += 2) add_row(row, 0), add_row(row + 1, 1);
    if (n_rows % 2) add_row(n_rows - 1, 0);
    for (Index v = 0; v < kVectors; ++v) {
      const FloatVec whitened = sums[0][v] + sums[1][v];
      squares = Fma(whitened, whitened, squares);
    }
  }
  return std::sqrt(SumLanes(squares));
}

}  // namespace

void ComputeMahalanobisDistances(const GaussianField& field, const float* features, Size grid,
                                 const float* offset, float* out) {
  const Index n_features = field.n_features, factor_size = n_features * field.pitch;
  const Buffer<float> buffer(n_features);
  float* __restrict residuals = buffer.data();
  const Size block = {grid.height / field.factor_grid.height, grid.width / field.factor_grid.width};
  const Index mean_step = field.mean_grid == grid ? n_features : 0;
  for (Index index = 0; index < field.factor_grid.area(); ++index) {
    const Index top = index / field.factor_grid.width * block.height;
    const Index left = index % field.factor_grid.width * block.width;
    for (Index y = top; y < top + block.height; ++y) {
      for (Index cell = y * grid.width + left; cell < y * grid.width + left + block.width; ++cell) {
        const float *values = features + cell * n_features, *mean = field.means + cell * mean_step;
        for (Index i = 0; i < n_features; ++i) residuals[i] = values[i] - offset[i] - mean[i];
        out[cell] = ComputeWhitenedNorm(residuals, field.factors + index * factor_size, n_features,
                                        field.pitch);
      }
    }
  }
}

}  // namespace pcanet
