// Integer matrix products of 8-bit weights and 7-bit activations, packed four to a 32-bit quad.
#pragma once

#include "kernels/base/index.hpp"

namespace pcanet {

// out[i][j] = sum over k < depth of dot(weights[k * weight_pitch + i], activations[offsets[k] + j])
//
// The bytes of `weights` are signed, and those of `activations` are in [0, 127].
struct QuadProduct {
  const uint32_t* weights;
  Index weight_pitch;
  const uint32_t* activations;
  const Index* offsets;
  Index depth;

  // Writes `n_rows`, a multiple of 4, and `n_columns` rounded up to whole vectors. With
  // `lower_only`, it skips the vectors that lie wholly above the diagonal.
  void Compute(Index n_rows, Index n_columns, bool lower_only, int32_t* out, Index out_pitch) const;
};

}  // namespace pcanet
