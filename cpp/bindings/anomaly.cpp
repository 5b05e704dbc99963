// Bindings for the kernels of anomaly detection: affine warps and Mahalanobis distances.
#include "common.hpp"
#include "kernels/anomaly/mahalanobis.hpp"
#include "kernels/anomaly/warp.hpp"

namespace pcanet {
namespace {

Size GetLeadingSize(const py::array& array) { return ToSize({array.shape(0), array.shape(1)}); }

void PyWarpImage(Array<float> image, Array<double> matrix, bool pad_edges, Array<float> out) {
  const Size size = GetLeadingSize(image), out_size = GetLeadingSize(out);
  const Index channels = image.shape(2);
  RequireShape(image, {size.height, size.width, channels});
  RequireShape(out, {out_size.height, out_size.width, channels});
  RequireShape(matrix, {3, 3});
  AffineMatrix entries;
  std::copy_n(matrix.data(), entries.size(), entries.begin());
  float* pixels = out.mutable_data();
  RunWithoutGil(
      [&] { WarpImage(image.data(), size, channels, entries, pad_edges, pixels, out_size); });
}

void PyComputeMahalanobisDistances(Array<float> features, Array<float> offset, Array<float> means,
                                   Array<float> factors, Array<float> out) {
  const Size grid = GetLeadingSize(features);
  const Index n_features = offset.size();
  const GaussianField field = {means.data(),   GetLeadingSize(means),
                               factors.data(), GetLeadingSize(factors),
                               n_features,     RoundUp(n_features, kFactorAlignment)};
  const auto [n_rows, n_columns] = field.factor_grid;
  Require(field.mean_grid == grid || field.mean_grid.area() == 1,
          "there must be one mean, or one for each cell");
  Require(grid.height % n_rows == 0 && grid.width % n_columns == 0,
          "the grid of the factors must divide that of the features");
  RequireShape(features, {grid.height, grid.width, n_features});
  RequireShape(means, {field.mean_grid.height, field.mean_grid.width, n_features});
  RequireShape(factors, {n_rows, n_columns, n_features, field.pitch});
  RequireShape(out, {grid.height, grid.width});
  float* distances = out.mutable_data();
  RunWithoutGil(
      [&] { ComputeMahalanobisDistances(field, features.data(), grid, offset.data(), distances); });
}

}  // namespace

void BindAnomaly(py::module_& module) {
  module.attr("FACTOR_ALIGNMENT") = kFactorAlignment;
  DefineWithoutConversion(module, "warp_image", PyWarpImage, "image", "matrix", "pad_edges", "out");
  DefineWithoutConversion(module, "compute_mahalanobis_distances", PyComputeMahalanobisDistances,
                          "features", "offset", "means", "factors", "out");
}

}  // namespace pcanet
