// Mahalanobis distances of a grid of feature vectors from Gaussians that depend on the position.
#pragma once

#include "kernels/base/geometry.hpp"

namespace pcanet {

// The rows of a whitening factor are padded to a multiple of this, the widest vector's lanes.
inline constexpr Index kFactorAlignment = 16;

// There is one mean, or one for each cell. Each factor covers an equal block of the cells.
struct GaussianField {
  const float* means;  // (mean_grid, n_features)
  Size mean_grid;
  // (factor_grid, n_features, pitch) upper triangles U, where U U^T is the inverse covariance
  const float* factors;
  Size factor_grid;
  Index n_features, pitch;
};

// Writes |(x - offset - mean) U| for each x in the (grid, n_features) array `features`.
void ComputeMahalanobisDistances(const GaussianField& field, const float* features, Size grid,
                                 const float* offset, float* out);

}  // namespace pcanet
