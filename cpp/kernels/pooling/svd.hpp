// Jacobi singular value decompositions of a chunk's blocks.
#pragma once

#include "block_pooling.hpp"

namespace pcanet {

// Blocks with no longer side are processed one in each vector lane. Their chunk must be padded to
// an even number of vectors. Other blocks form a chunk each, for the functions named Large.
inline constexpr Index kMaxVectorizedSide = 128;

// Computes each block's largest singular value, and its gradient u1 v1^T (0 for a zero block).
template <class T>
void ComputeSpectralNorms(const BlockChunk<T>& chunk);
template <class T>
void ComputeLargeSpectralNorm(const BlockChunk<T>& chunk);

// Replaces the first min(height, width) elements of each block by its singular values in
// descending order, or by NaN if the block is not finite.
template <class T>
void ComputeSingularValues(const BlockChunk<T>& chunk);
template <class T>
void ComputeLargeSingularValues(const BlockChunk<T>& chunk);

}  // namespace pcanet
