#include "block_pooling.hpp"

#include <stdexcept>

#include "kernels/simd/vector_math.hpp"
#include "svd.hpp"

namespace pcanet {
namespace {

// Blocks with a larger area are pooled one at a time, which bounds the scratch memory.
constexpr Index kMaxVectorizedArea = 4096;

// N blocks, one in each lane.
template <class T, Index N>
struct BlockLanes {
  using V = Vec<T, N>;
  T* elements;
  Index pitch;
  Size window;
  bool compute_gradient;

  V operator[](Index e) const { return Load<T, N>(elements + e * pitch); }

  // Sums term(x) over the elements row by row, which limits the rounding error of large windows.
  template <class Term>
  V ComputeSum(Term term) const {
    V total = {};
    for (Index e = 0; e < window.area();) {
      V row = {};
      for (const Index end = e + window.width; e < end; ++e) row += term((*this)[e]);
      total += row;
    }
    return total;
  }

  template <class Term>
  V FindMaximum(Term term) const {
    V maximum = term((*this)[0]);
    for (Index e = 1; e < window.area(); ++e) maximum = MaxOrNan(maximum, term((*this)[e]));
    return maximum;
  }

  template <class Derivative>
  void SetDerivatives(Derivative derivative) const {
    for (Index e = 0; compute_gradient && e < window.area(); ++e)
      Store(elements + e * pitch, derivative((*this)[e]));
  }

  V PoolMean() const {
    const T weight = 1 / T(window.area());
    const V mean = ComputeSum([](V x) { return x; }) * weight;
    SetDerivatives([&](V) { return V{} + weight; });
    return mean;
  }

  // If several elements equal the maximum, the first receives the gradient.
  V PoolMax() const {
    const V maximum = FindMaximum([](V x) { return x; });
    V remaining_gradient = V{} + 1;
    SetDerivatives([&](V x) {
      const V derivative = x == maximum ? remaining_gradient : V{};
      remaining_gradient -= derivative;
      return derivative;
    });
    return maximum;
  }

  // Computes (sum |x|^p)^(1 / p) on x / max |x|.
  // The derivative is sign(x) (|x| / norm)^(p - 1).
  V PoolLpNorm(T p) const {
    const V maximum = FindMaximum([](V x) { return Abs(x); });
    const V divisor = maximum == 0 ? V{} + 1 : Min(V{} + std::numeric_limits<T>::max(), maximum);
    const auto power = [](V x, T exponent) {
      if (exponent == 1) return x;
      if (exponent == 2) return x * x;
      return exponent == T(0.5) ? Sqrt(x) : Power(x, exponent);
    };
    const V sum = ComputeSum([&](V x) { return power(Abs(x) / divisor, p); });
    const V root = power(sum, 1 / p), factor = root / sum;
    SetDerivatives([&](V x) {
      const V derivative = power(Abs(x) / divisor, p - 1) * factor;
      return x == 0 ? V{} : x < 0 ? -derivative : derivative;
    });
    return maximum > std::numeric_limits<T>::max() ? maximum : root * maximum;
  }

  // With probabilities x / sum x, returns the element at `quantile` if `training` is true, and
  // otherwise the expected value.
  V PoolStochastic(bool training, V quantile) const {
    if (AnyLane(FindMaximum([](V x) { return x < 0 ? V{} + 1 : V{}; }) > 0)) {
      throw std::invalid_argument(
          "stochastic pooling takes values as probabilities, but the input has a negative one; "
          "apply a ReLU first or choose another method");
    }
    const PowerOfTwoScale<V> scale(FindMaximum([](V x) { return x; }));
    const V total = ComputeSum([&](V x) { return x * scale.down; });
    if (!training) {
      const V inverse = total == 0 ? V{} : 1 / total;
      const V mean = ComputeSum([&](V x) { return (x * scale.down) * (x * scale.down); }) * inverse;
      SetDerivatives([&](V x) { return (2 * (x * scale.down) - mean) * inverse; });
      return mean * scale.up;
    }
    // The sample is the last positive element whose predecessors sum to at most quantile * total.
    V sample = {}, position = V{} - 1, remaining_mass = total * quantile;
    for (Index e = 0; e < window.area(); ++e) {
      const V x = (*this)[e], candidate = remaining_mass >= 0 ? x : V{};
      sample = candidate > 0 ? x : sample;
      position = candidate > 0 ? V{} + T(e) : position;
      remaining_mass -= x * scale.down;
    }
    T e = 0;
    SetDerivatives([&](V) { return position == e++ ? V{} + 1 : V{}; });
    return total != total ? total : sample;
  }
};

// Returns uniform random numbers in [0, 1), from a hash of `seed` and each block's index.
template <class T, Index N>
Vec<T, N> SampleQuantiles(uint64_t seed, Index first_block) {
  const auto mix = [](uint32_t x) {
    x = (x ^ x >> 16) * 0x85EBCA6B;
    x = (x ^ x >> 13) * 0xC2B2AE35;
    return x ^ x >> 16;
  };
  const uint32_t low_key = mix(uint32_t(seed)), high_key = mix(uint32_t(seed >> 32) + ~low_key);
  T quantiles[N];
  for (uint32_t i = 0; i < N; ++i) {
    quantiles[i] =
        T(int32_t(mix(mix(uint32_t(first_block) + i + low_key) ^ high_key) >> 8)) / (1 << 24);
  }
  return Load<T, N>(quantiles);
}

template <class T, Index N>
void PoolElementwise(const BlockChunk<T> chunk, const Pooling& pooling, Index first_block) {
  const auto for_each_vector = [&](auto pool) {
    for (Index i = 0; i < chunk.count; i += N) {
      Store(chunk.values + i, pool(BlockLanes<T, N>{chunk.elements + i, chunk.pitch, chunk.window,
                                                    chunk.compute_gradient},
                                   i));
    }
  };
  switch (pooling.method) {
    case PoolMethod::kMean:
      return for_each_vector([](auto blocks, Index) { return blocks.PoolMean(); });
    case PoolMethod::kMax:
      return for_each_vector([](auto blocks, Index) { return blocks.PoolMax(); });
    case PoolMethod::kLp:  // p = 1e30 approximates infinity
      return for_each_vector(
          [p = T(std::min(pooling.p, 1e30))](auto blocks, Index) { return blocks.PoolLpNorm(p); });
    default:
      return for_each_vector([&](auto blocks, Index i) {
        return blocks.PoolStochastic(pooling.training,
                                     SampleQuantiles<T, N>(pooling.seed, first_block + i));
      });
  }
}

}  // namespace

template <class T>
Index BlockPooler<T>::GetMinChunkSize(const Pooling& pooling) {
  const Size window = pooling.window;
  if (pooling.method == PoolMethod::kSpectral)
    return std::max(window.height, window.width) <= kMaxVectorizedSide ? 2 * kLanes<T> : 1;
  return window.area() <= kMaxVectorizedArea ? kLanes<T> : 1;
}

template <class T>
BlockPooler<T>::BlockPooler(const Pooling& pooling) : pooling_(pooling) {
  const Size window = pooling.window;
  const bool is_vectorized = GetMinChunkSize(pooling) > 1;
  const Index n_vectors = 2 * std::clamp<Index>(128 / window.area(), 2, 8);
  capacity_ = is_vectorized ? n_vectors * kLanes<T> : 1;
  pitch_ = is_vectorized ? capacity_ + kLanes<T> : 1;  // callers may write one vector too many
  elements_.AllocateZeroed(window.area() * pitch_);
  values_.AllocateZeroed(capacity_);
}

template <class T>
BlockChunk<T> BlockPooler<T>::PadChunk(Index count, bool compute_gradient) {
  for (Index e = 0; e < pooling_.window.area() && count < capacity_; ++e) {
    std::fill(elements(e) + count, elements(e) + capacity_, T{0});
  }
  return {elements(0), values_.data(), pitch_, count, pooling_.window, compute_gradient, scratch_};
}

template <class T>
void BlockPooler<T>::DecomposeBlocks(Index count) {
  const BlockChunk<T> chunk = PadChunk(count, false);
  capacity_ == 1 ? ComputeLargeSingularValues(chunk) : ComputeSingularValues(chunk);
}

template <class T>
const T* BlockPooler<T>::PoolBlocks(Index count, Index first_block, bool compute_gradient) {
  const bool use_unit_gradient = compute_gradient && pooling_.copy_gradient;
  const BlockChunk<T> chunk = PadChunk(count, compute_gradient && !use_unit_gradient);
  if (pooling_.method == PoolMethod::kSpectral) {
    capacity_ == 1 ? ComputeLargeSpectralNorm(chunk) : ComputeSpectralNorms(chunk);
  } else if (capacity_ == 1) {
    PoolElementwise<T, 1>(chunk, pooling_, first_block);
  } else {
    PoolElementwise<T, kLanes<T>>(chunk, pooling_, first_block);
  }
  if (use_unit_gradient) std::fill_n(elements(0), pooling_.window.area() * pitch_, T{1});
  return values_.data();
}

template class BlockPooler<float>;
template class BlockPooler<double>;

}  // namespace pcanet
