// Chi-square distances between histograms.
#pragma once

#include "matrix_views.hpp"

namespace pcanet {

inline constexpr Index kPanelRows = 64;

// Up to kPanelRows histograms, stored column-major so that they fill the vector lanes.
template <class Value>
struct Panel {
  // Shape (columns + kPanelRows, count). The last kPanelRows rows are padding for vector loads.
  const Value* values;
  const double* totals;  // the sum of each histogram, including any omitted columns
  Index count;
};

// Sets out[q][i] = sum (a - b)^2 / (a + b) over the columns, where a is rows[q] and b is histogram
// i of `panel`. Values must be non-negative, and column indices strictly increasing.
template <class Column, class Value>
void ComputeChiSquareDistances(const SparseRows<float, Column>& rows, Panel<Value> panel,
                               double* out, int n_threads);

}  // namespace pcanet
