// Bindings for the kernels on matrices: the SVM solver, linear scores, products and chi-square
// distances.
#include "common.hpp"
#include "kernels/gemm/matrix_product.hpp"
#include "kernels/linear/chi_square.hpp"
#include "kernels/linear/linear_scores.hpp"
#include "kernels/linear/svm.hpp"

namespace pcanet {
namespace {

// A validated view of a matrix, which holds references to its arrays.
struct Matrix {
  py::tuple arrays;
  AnyMatrix rows;
  Index count, width;
  ValidationResult validation;
};

template <class Rows>
Matrix MakeValidatedMatrix(py::tuple arrays, Rows rows, int n_threads) {
  const ValidationResult validation =
      RunWithoutGil([&] { return ValidateMatrix(rows, n_threads); });
  Require(!validation.malformed,
          "the CSR matrix is malformed: a column index is outside its shape");
  return {arrays, rows, rows.count, rows.width, validation};
}

template <class Value>
Matrix MakeDenseMatrix(Array<Value> values, int n_threads) {
  Require(values.ndim() == 2, "values must be a 2-dimensional array");
  return MakeValidatedMatrix(py::make_tuple(values),
                             DenseRows<Value>{values.data(), values.shape(0), values.shape(1)},
                             n_threads);
}

template <class Column>
void ValidateIndptr(const Array<Column>& indptr, Index n_rows, Index n_values) {
  const Column* starts = indptr.data();
  Require(n_rows >= 0 && indptr.size() == n_rows + 1 && starts[0] == 0 &&
              std::is_sorted(starts, starts + indptr.size()) && starts[n_rows] <= n_values,
          "the CSR matrix is malformed: its indptr does not match its rows and data");
}

// Returns the memory for the SliceStart table of a matrix with `n_values` nonzeros.
Array<Index> AllocateSliceStarts(Index n_values) {
  return Array<Index>({CountSliceStarts(n_values), Index{sizeof(SliceStart) / sizeof(Index)}});
}

template <class Value, class Column>
Matrix MakeSparseMatrix(Array<Value> data, Array<Column> indices, Array<Column> indptr, Pair shape,
                        int n_threads) {
  ValidateIndptr(indptr, shape.first, std::min(data.size(), indices.size()));
  Array<Index> slice_starts = AllocateSliceStarts(data.size());
  const SparseRows<Value, Column> rows = {
      data.data(),   indices.data(),
      indptr.data(), reinterpret_cast<SliceStart*>(slice_starts.mutable_data()),
      shape.first,   shape.second};
  return MakeValidatedMatrix(py::make_tuple(data, indices, indptr, slice_starts), rows, n_threads);
}

Matrix MakePackedMatrix(Array<uint16_t> entries, Array<int64_t> indptr, Array<float> scales,
                        bool apply_sqrt, Index width, int n_threads) {
  const Index count = scales.size();
  Require(width <= INT32_MAX, "the width of a packed matrix must be below 2^31");
  ValidateIndptr(indptr, count, entries.size());
  Array<Index> slice_starts = AllocateSliceStarts(entries.size());
  const PackedRows rows = {entries.data(),
                           indptr.data(),
                           scales.data(),
                           apply_sqrt,
                           reinterpret_cast<SliceStart*>(slice_starts.mutable_data()),
                           count,
                           width};
  return MakeValidatedMatrix(py::make_tuple(entries, indptr, scales, slice_starts), rows,
                             n_threads);
}

template <class Value>
void PyComputeChiSquareDistances(const Matrix& rows, Array<Value> values, Array<double> totals,
                                 Array<double> out, int n_threads) {
  const Panel<Value> panel = {values.data(), totals.data(), totals.size()};
  Require(0 < panel.count && panel.count <= kPanelRows,
          "panel must hold between 1 and 64 histograms");
  RequireShape(values, {rows.width + kPanelRows, panel.count});
  RequireShape(out, {rows.count, panel.count});
  double* distances = out.mutable_data();
  const auto* int32_rows = std::get_if<SparseRows<float, int32_t>>(&rows.rows);
  const auto* int64_rows = std::get_if<SparseRows<float, int64_t>>(&rows.rows);
  Require((int32_rows || int64_rows) && !rows.validation.unsorted,
          "expected sorted float32 CSR rows");
  RunWithoutGil([&] {
    int32_rows ? ComputeChiSquareDistances(*int32_rows, panel, distances, n_threads)
               : ComputeChiSquareDistances(*int64_rows, panel, distances, n_threads);
  });
}

void PyComputeLinearScores(const Matrix& matrix, Array<double> weights, Array<double> out,
                           int n_threads) {
  const Index n_scores = out.shape(1);
  RequireShape(weights, {matrix.width, n_scores});
  RequireShape(out, {matrix.count, n_scores});
  double* scores = out.mutable_data();
  RunWithoutGil(
      [&] { ComputeLinearScores(matrix.rows, weights.data(), n_scores, scores, n_threads); });
}

template <class T>
MatrixView<T> ToMatrixView(const py::array_t<T>& matrix) {
  const bool is_row_major = matrix.flags() & py::array::c_style;
  Require(matrix.ndim() == 2 && matrix.size() > 0 &&
              (is_row_major || matrix.flags() & py::array::f_style),
          "expected a non-empty 2-dimensional array in C or Fortran order");
  return {matrix.data(), matrix.shape(0), matrix.shape(1), !is_row_major};
}

template <class T, auto kMultiply>
void PyMultiply(py::array_t<T> left, py::array_t<T> right, bool accumulate, Array<T> out,
                int n_threads) {
  const MatrixView<T> first = ToMatrixView(left), second = ToMatrixView(right);
  RequireShape(right, {first.n_columns, second.n_columns});
  RequireShape(out, {first.n_rows, second.n_columns});
  Require(n_threads > 0, "n_threads must be positive");
  T* sums = out.mutable_data();
  RunWithoutGil([&] { kMultiply(first, second, accumulate, sums, n_threads); });
}

std::unique_ptr<SvmSolver> MakeSolver(Array<int32_t> labels, Array<double> sample_costs,
                                      Array<double> positive_costs, Array<double> negative_costs,
                                      Index n_features, double constant_feature, bool squared_hinge,
                                      double tolerance, std::optional<Array<float>> targets,
                                      int n_threads) {
  if (targets) RequireShape(*targets, {labels.size(), positive_costs.size()});
  RequireShape(sample_costs, {labels.size()});
  RequireShape(negative_costs, {positive_costs.size()});
  Require(0 <= n_features && n_features < Index{1} << 48, "n_features must be in [0, 2^48)");
  Require(n_threads > 0, "n_threads must be positive");
  return SvmSolver::Create({ToVector(labels), ToVector(sample_costs), ToVector(positive_costs),
                            ToVector(negative_costs), n_features, constant_feature, squared_hinge,
                            tolerance, targets ? ToVector(*targets) : std::vector<float>()},
                           n_threads);
}

Array<bool> PyGetActiveSamples(const SvmSolver& solver) {
  Array<bool> active(std::ssize(solver.problem.labels));
  solver.GetActiveSamples(active.mutable_data());
  return active;
}

void PyUpdateSamples(SvmSolver& solver, const std::vector<Matrix>& matrices,
                     Array<int64_t> row_indices, Array<int64_t> sample_ids) {
  const auto are_all_below = [](const Array<int64_t>& values, Index end) {
    return std::all_of(values.data(), values.data() + values.size(),
                       [=](int64_t i) { return 0 <= i && i < end; });
  };
  RequireShape(sample_ids, {row_indices.size()});
  std::vector<AnyMatrix> parts;
  Index count = 0;
  for (const Matrix& matrix : matrices) {
    Require(matrix.width == solver.problem.n_features, "each matrix must have n_features columns");
    Require(!matrix.validation.unsorted,
            "the column indices of each row must be strictly increasing");
    parts.push_back(matrix.rows);
    count += matrix.count;
  }
  Require(count > 0 && are_all_below(row_indices, count) &&
              are_all_below(sample_ids, std::ssize(solver.problem.labels)),
          "each row index must be within the matrices, and each sample index within labels");
  RunWithoutGil([&] {
    solver.UpdateSamples(parts, {row_indices.data(), size_t(row_indices.size())},
                         sample_ids.data());
  });
}

void PyReleaseWeights(SvmSolver& solver, Array<double> out) {
  RequireShape(out, {solver.problem.n_features + 1, std::ssize(solver.problem.positive_costs)});
  solver.ReleaseWeights(out.mutable_data());
}

// Truncates `array` to `size` elements in place. No view of it may exist.
void TruncateArray(py::array array, Index size) {
  Require(array.ndim() == 1 && 0 <= size && size <= array.size(),
          "array must be 1-dimensional, and size in [0, array.size]");
  array.resize({size}, /*refcheck=*/false);
}

template <class Value>
void BindMatrixFormats(py::module_& module) {
  DefineWithoutConversion(module, "multiply", PyMultiply<Value, MultiplyMatrices<Value, Value>>,
                          "left", "right", "accumulate", "out", "n_threads");
  DefineWithoutConversion(module, "make_dense_matrix", MakeDenseMatrix<Value>, "values",
                          "n_threads");
  DefineWithoutConversion(module, "make_sparse_matrix", MakeSparseMatrix<Value, int32_t>, "data",
                          "indices", "indptr", "shape", "n_threads");
  DefineWithoutConversion(module, "make_sparse_matrix", MakeSparseMatrix<Value, int64_t>, "data",
                          "indices", "indptr", "shape", "n_threads");
}

}  // namespace

void BindLinear(py::module_& module) {
  py::class_<Matrix>(module, "Matrix", py::module_local())
      .def_property_readonly("is_finite", [](const Matrix& m) { return !m.validation.not_finite; })
      .def_property_readonly("is_sorted", [](const Matrix& m) { return !m.validation.unsorted; });
  DefineWithoutConversion(module, "truncate_array", TruncateArray, "array", "size");
  BindMatrixFormats<float>(module);
  BindMatrixFormats<double>(module);
  DefineWithoutConversion(module, "make_packed_matrix", MakePackedMatrix, "entries", "indptr",
                          "scales", "apply_sqrt", "width", "n_threads");
  DefineWithoutConversion(module, "compute_linear_scores", PyComputeLinearScores, "samples",
                          "weights", "out", "n_threads");
  DefineWithoutConversion(module, "multiply_sparse_left", PyMultiply<float, MultiplySparseLeft>,
                          "left", "right", "accumulate", "out", "n_threads");
  DefineWithoutConversion(module, "compute_chi_square_distances",
                          PyComputeChiSquareDistances<float>, "samples", "panel", "totals", "out",
                          "n_threads");
  DefineWithoutConversion(module, "compute_chi_square_distances",
                          PyComputeChiSquareDistances<uint8_t>, "samples", "panel", "totals", "out",
                          "n_threads");
  module.attr("PANEL_ROWS") = kPanelRows;
  py::class_<SvmSolver>(module, "SvmSolver", py::module_local())
      .def(py::init(&MakeSolver), "labels"_a, "sample_costs"_a, "positive_costs"_a,
           "negative_costs"_a, "n_features"_a, "constant_feature"_a, "squared_hinge"_a,
           "tolerance"_a, "targets"_a, "n_threads"_a)
      .def("get_active_samples", PyGetActiveSamples)
      .def("finish_epoch", &SvmSolver::FinishEpoch);
  DefineWithoutConversion(module, "svm_update_samples", PyUpdateSamples, "solver", "matrices",
                          "row_indices", "sample_ids");
  DefineWithoutConversion(module, "svm_release_weights", PyReleaseWeights, "solver", "out");
}

}  // namespace pcanet
