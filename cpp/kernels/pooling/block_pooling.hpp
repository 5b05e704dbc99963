// Pools a chunk of blocks at once, one block in each vector lane.
#pragma once

#include "kernels/base/buffer.hpp"
#include "kernels/base/geometry.hpp"

namespace pcanet {

enum class PoolMethod { kSpectral, kMax, kMean, kLp, kStochastic };

struct Pooling {
  PoolMethod method;
  Size window, stride;
  double p = 2;                // the order of the vector norm, for kLp
  bool training = false;       // if true, kStochastic samples an element instead of averaging
  uint64_t seed = 0;           // the seed of that sampling
  bool copy_gradient = false;  // if true, every derivative is 1, as in the paper
};

// The input and output of a pooling method. Element e of block i is at elements[e * pitch + i].
template <class T>
struct BlockChunk {
  T* elements;
  T* values;
  Index pitch, count;
  Size window;
  bool compute_gradient;
  Buffer<T>& scratch;
};

template <class T>
class BlockPooler {
 public:
  explicit BlockPooler(const Pooling& pooling);

  // Returns the smallest number of blocks that leaves no lane idle, or 1 if the windows of
  // `pooling` are too large to process one in each lane.
  static Index GetMinChunkSize(const Pooling& pooling);

  // The maximum number of blocks in a chunk.
  Index capacity() const { return capacity_; }
  // Points to element `e`, in C order, of all blocks in the chunk.
  T* elements(Index e) const { return &elements_[e * pitch_]; }

  // Returns the pooled values of the first `count` blocks. If `compute_gradient` is true, each
  // element is replaced by the derivative of its block's value with respect to it. The random
  // sample for block i depends only on the seed and first_block + i.
  const T* PoolBlocks(Index count, Index first_block, bool compute_gradient);

  // Replaces the first min(height, width) elements of the first `count` blocks by their singular
  // values, in descending order. The pooling method must be kSpectral.
  void DecomposeBlocks(Index count);

 private:
  // Sets the blocks after the first `count` to 0, and returns the chunk.
  BlockChunk<T> PadChunk(Index count, bool compute_gradient);

  const Pooling& pooling_;
  Index capacity_, pitch_;
  Buffer<T> elements_, values_, scratch_;
};

}  // namespace pcanet
