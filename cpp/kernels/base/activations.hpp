// Activation functions of whole arrays. NumPy would make a pass over the memory for each operation.
#pragma once

#include "index.hpp"

namespace pcanet {

// Overwrites `values` with their sigmoids. The arguments are clipped to +-30, since denormal
// results would slow the next product.
template <class T>
void ApplySigmoid(T* values, Index count);

// Writes the softmax of each row of `logits` to `out`. A row sums to 1 in double precision.
void ComputeSoftmax(const float* logits, Index n_rows, Index n_columns, double* out);

}  // namespace pcanet
