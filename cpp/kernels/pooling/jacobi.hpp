// The parts that the one-sided and the two-sided Jacobi method share. Each lane holds one block.
#pragma once

#include "block_pooling.hpp"
#include "kernels/simd/estimates.hpp"
#include "kernels/simd/vector_math.hpp"
#include "kernels/simd/vector_pair.hpp"

namespace pcanet {

// Convergence is quadratic, and takes about 3 sweeps at 3x3 and 10 at 128x128.
inline constexpr int kMaxJacobiSweeps = 30;

// Calls body(i) for i in [begin, end). If kUnroll is true, the bounds must be constants.
template <bool kUnroll, class Body>
PCANET_INLINE inline void ForEachIndex(Index begin, Index end, Body body) {
  if constexpr (kUnroll) {
#pragma GCC unroll 8
    for (Index i = begin; i < end; ++i) body(i);
  } else {
    for (Index i = begin; i < end; ++i) body(i);
  }
}

// A plane rotation that makes two vectors x and y nearly orthogonal.
//
// The angle is an estimate, which later sweeps correct. The rotation itself is orthogonal to
// working precision, because the sine is computed from the same half-angle tangent.
template <class T>
struct JacobiRotation {
  using V = VectorPair<Vec<T>>;
  V half_tangent, minus_sine;

  // `difference` is x.x - y.y, and `product` is x.y. If kSort is true, x becomes the longer vector;
  // otherwise the angle is at most 45 degrees. The lanes outside `mask` get the identity.
  template <bool kSort>
  PCANET_INLINE static JacobiRotation Create(V difference, V product, V mask) {
    // The exact angle a has tan 2a = 2 g / d. Then g / sqrt(4 d^2 + 8 g^2) is within 15% of
    // tan(a / 2), and converges to it for small angles.
    const V square = Fma(difference, difference,
                         Fma(product + product, product, V(std::numeric_limits<T>::min())));
    const V inverse = {EstimateInverseSqrt(square.low), EstimateInverseSqrt(square.high)};
    const V sign_bit = -T(0);
    V t;
    if constexpr (kSort) {
      // The complementary angle has (1 - t) / (1 + t), which is about (1 - t)^2.
      t = Abs(product) * T(0.5) * inverse;
      t = (SelectBySign(difference, (1 - t) * (1 - t), t) ^ (product & sign_bit)) & mask;
    } else {
      t = (product ^ (difference & sign_bit)) * (mask & T(0.5)) * inverse;
    }
    return {t, (t + t) / Fma(-t, t, V(-1))};
  }

  // Replaces (x, y) by (cos x + sin y, cos y - sin x), in three shears.
  PCANET_INLINE void Apply(V& x, V& y) const {
    const V sheared_x = Fma(half_tangent, y, x), new_y = Fma(minus_sine, sheared_x, y);
    x = Fma(half_tangent, new_y, sheared_x);
    y = new_y;
  }

  // Updates the inner products x.x, y.y and x.y for the rotated vectors.
  PCANET_INLINE void ApplyToProducts(V& xx, V& yy, V& xy) const {
    V difference = xx - yy, doubled_product = xy + xy;
    Apply(difference, doubled_product);
    xx = Fma(-minus_sine, doubled_product, xx);
    yy = Fma(minus_sine, doubled_product, yy);
    xy = Fma(minus_sine, difference, xy);
  }
};

// Two vectors of a chunk's blocks, as tall matrices: a wide block is transposed.
template <class T>
class TallBlocks {
 public:
  using V = VectorPair<Vec<T>>;
  static constexpr Index kCount = 2 * kLanes<T>;

  PCANET_INLINE TallBlocks(const BlockChunk<T>& chunk, Index first)
      : n_rows(std::max(chunk.window.height, chunk.window.width)),
        n_columns(std::min(chunk.window.height, chunk.window.width)),
        elements_(chunk.elements + first),
        pitch_(chunk.pitch),
        row_stride_((chunk.window.width > n_columns ? 1 : n_columns) * pitch_),
        column_stride_((chunk.window.width > n_columns ? n_rows : 1) * pitch_) {}

  PCANET_INLINE V& operator()(Index row, Index column) const {
    return *reinterpret_cast<V*>(elements_ + row * row_stride_ + column * column_stride_);
  }

  // Returns element `e` in C order, regardless of the transposition.
  PCANET_INLINE V& operator[](Index e) const {
    return *reinterpret_cast<V*>(elements_ + e * pitch_);
  }

  // Returns the powers of two that scale each block's largest magnitude to about 1, and back.
  PCANET_NOINLINE std::pair<V, V> FindScales() const {
    V maximum = 0;
    for (Index e = 0; e < n_rows * n_columns; ++e) maximum = Max(maximum, Abs((*this)[e]));
    const PowerOfTwoScale low(maximum.low), high(maximum.high);
    return {{low.down, high.down}, {low.up, high.up}};
  }

  const Index n_rows, n_columns;

 private:
  T* const elements_;
  const Index pitch_, row_stride_, column_stride_;
};

}  // namespace pcanet
