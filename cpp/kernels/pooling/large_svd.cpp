// Singular values of blocks that are too large for the vector lanes, by Eigen's Jacobi SVD in
// double precision. Most other steps are plain loops, since each Eigen expression adds to the
// compilation time.
#include "kernels/base/eigen.hpp"

#include <Eigen/SVD>

#include "kernels/base/parallel.hpp"
#include "svd.hpp"

namespace pcanet {
namespace {

using SquareSvd = Eigen::JacobiSVD<Eigen::MatrixXd, Eigen::NoQRPreconditioner>;
using Column = std::vector<double>;
using Columns = std::vector<Column>;

double ComputeDot(const Column& x, const Column& y) {
  using View = Eigen::Map<const Eigen::VectorXd>;
  return View(x.data(), std::ssize(x)).dot(View(y.data(), std::ssize(y)));
}

void AddMultiple(double factor, const Column& x, Column& y) {
  for (size_t i = 0; i < x.size(); ++i) y[i] += factor * x[i];
}

Column CombineColumns(const Columns& columns, const double* factors) {
  Column sum(columns[0].size());
  for (const Column& column : columns) AddMultiple(*factors++, column, sum);
  return sum;
}

// Modified Gram-Schmidt reduces a tall matrix to the square factor R, with the same singular values
// and right vectors. Eigen's own QR would take several times as long to compile as its SVD.
SquareSvd DecomposeColumns(Columns columns, bool compute_vectors) {
  const Index count = std::ssize(columns);
  Eigen::MatrixXd r(count, count);
  std::fill_n(r.data(), r.size(), 0.0);
  for (Index j = 0; j < count; ++j) {
    const double squared_norm = ComputeDot(columns[j], columns[j]);
    if (squared_norm < std::numeric_limits<double>::min()) continue;
    r(j, j) = std::sqrt(squared_norm);
    for (Index k = j + 1; k < count; ++k) {
      const double coefficient = ComputeDot(columns[j], columns[k]) / squared_norm;
      r(j, k) = coefficient * r(j, j);
      AddMultiple(-coefficient, columns[j], columns[k]);
    }
  }
  SquareSvd svd;
  svd.compute(r, compute_vectors ? Eigen::ComputeFullV : 0);
  return svd;
}

// One block as a tall matrix A, divided by its largest magnitude: a wide block is transposed.
struct ScaledBlock {
  template <class T>
  ScaledBlock(const T* block, Size window)
      : n_rows(std::max(window.height, window.width)),
        n_columns(std::min(window.height, window.width)),
        is_wide(window.width > n_columns),
        columns(n_columns, Column(n_rows)) {
    for (Index e = 0; e < window.area(); ++e) {
      if (std::isnan(block[e]) || std::abs(block[e]) > scale) scale = std::abs(block[e]);
    }
    if (scale == 0) scale = 1;
    for (Index j = 0; j < n_columns; ++j) {
      for (Index i = 0; i < n_rows; ++i) columns[j][i] = block[GetOffset(i, j)] / scale;
    }
  }

  bool is_finite() const { return std::isfinite(scale); }
  Index GetOffset(Index i, Index j) const { return is_wide ? j * n_rows + i : i * n_columns + j; }

  const Index n_rows, n_columns;
  const bool is_wide;
  Columns columns;
  double scale = 0;
};

// An orthonormal basis V of the Krylov subspace of A^T A and `vector`, and the product A V.
struct KrylovSubspace {
  // Stops before `max_size` vectors if the subspace is invariant to the relative `tolerance`.
  KrylovSubspace(const Columns& a, Column vector, size_t max_size, double tolerance) {
    double min_norm = 0;
    for (double norm; (norm = std::sqrt(ComputeDot(vector, vector))) > min_norm;) {
      for (double& value : vector) value /= norm;
      basis.push_back(vector);
      products.push_back(CombineColumns(a, vector.data()));
      if (basis.size() == max_size) return;
      for (size_t j = 0; j < a.size(); ++j) vector[j] = ComputeDot(a[j], products.back());
      min_norm = std::max(min_norm, tolerance * std::sqrt(ComputeDot(vector, vector)));
      for (int pass = 0; pass < 2; ++pass) {  // one pass would lose orthogonality by cancellation
        for (const Column& axis : basis) AddMultiple(-ComputeDot(axis, vector), axis, vector);
      }
      InterruptScope::CheckInterrupt();
    }
  }

  Columns basis, products;
};

// Returns v1, by the restarted Lanczos method: the Jacobi SVD runs on A V instead of A. Each
// restart takes a larger subspace, which at worst is the whole space.
Column ComputeFirstRightVector(const Columns& a, double tolerance) {
  constexpr size_t kInitialSize = 8;
  Column vector(a.size());
  for (size_t j = 0; j < a.size(); ++j) vector[j] = 0.5 + std::sin(double(j * j + 1));
  for (size_t size = kInitialSize;; size += size / 4) {
    const KrylovSubspace subspace(a, vector, std::min(size, a.size()), tolerance);
    const SquareSvd svd = DecomposeColumns(subspace.products, true);
    vector = CombineColumns(subspace.basis, svd.matrixV().data());
    if (subspace.basis.size() < size) return vector;
  }
}

}  // namespace

template <class T>
void ComputeLargeSpectralNorm(const BlockChunk<T>& chunk) {
  T* const block = chunk.elements;
  const ScaledBlock a(block, chunk.window);
  if (!a.is_finite()) {
    chunk.values[0] = T(a.scale);
    std::fill_n(block, chunk.window.area(), std::numeric_limits<T>::quiet_NaN());
    return;
  }
  const Column right = ComputeFirstRightVector(a.columns, sizeof(T) == 4 ? 1e-8 : 1e-14);
  const Column left = CombineColumns(a.columns, right.data());  // A v1 = sigma1 u1
  const double sigma = std::sqrt(ComputeDot(left, left));
  chunk.values[0] = T(sigma * a.scale);
  if (!chunk.compute_gradient || sigma == 0) return;
  for (Index i = 0; i < a.n_rows; ++i) {
    for (Index j = 0; j < a.n_columns; ++j)
      block[a.GetOffset(i, j)] = T(left[i] / sigma * right[j]);
  }
}

template <class T>
void ComputeLargeSingularValues(const BlockChunk<T>& chunk) {
  ScaledBlock a(chunk.elements, chunk.window);
  std::fill_n(chunk.elements, a.n_columns, std::numeric_limits<T>::quiet_NaN());
  if (!a.is_finite()) return;
  const SquareSvd svd = DecomposeColumns(std::move(a.columns), false);
  for (Index j = 0; j < a.n_columns; ++j) chunk.elements[j] = T(svd.singularValues()(j) * a.scale);
}

template void ComputeLargeSpectralNorm(const BlockChunk<float>&);
template void ComputeLargeSpectralNorm(const BlockChunk<double>&);
template void ComputeLargeSingularValues(const BlockChunk<float>&);
template void ComputeLargeSingularValues(const BlockChunk<double>&);

}  // namespace pcanet
