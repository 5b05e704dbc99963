// The decision function of a linear model.
#pragma once

#include "matrix_views.hpp"

namespace pcanet {

// Sets out[i][k] = sum over j of rows[i][j] * weights[j][k], for k in [0, n_scores).
void ComputeLinearScores(const AnyMatrix& rows, const double* weights, Index n_scores, double* out,
                         int n_threads);

}  // namespace pcanet
