// All singular values of blocks that fit the vector lanes.
#include "jacobi.hpp"
#include "svd.hpp"

namespace pcanet {
namespace {

// The one-sided (Hestenes) Jacobi method: pairs of columns are rotated until all are orthogonal,
// and their norms are then the singular values. Unlike the eigenvalues of A^T A, the small ones
// are accurate too. A pair that is orthogonal to working precision gets the identity rotation, so
// the result for a block does not depend on the other lanes.
template <class T>
class ColumnJacobi {
  using V = VectorPair<Vec<T>>;

 public:
  ColumnJacobi(const BlockChunk<T>& chunk, Index first)
      : blocks_(chunk, first),
        columns_(reinterpret_cast<V*>(chunk.scratch.AllocateUninitialized(
            (blocks_.n_rows + 1) * blocks_.n_columns * TallBlocks<T>::kCount))),
        squared_norms_(columns_ + blocks_.n_rows * blocks_.n_columns) {}

  void ComputeValues() const {
    const auto [down, up] = blocks_.FindScales();
    V* element = columns_;
    for (Index j = 0; j < blocks_.n_columns; ++j) {
      for (Index i = 0; i < blocks_.n_rows; ++i) *element++ = blocks_(i, j) * down;
    }
    const auto run_sweep = SelectSweep(blocks_.n_rows);
    V scale = up;
    for (int sweep = 0; sweep < kMaxJacobiSweeps; ++sweep) {
      const V trace = ComputeSquaredNorms();
      scale = Fma(trace, V(0), up);  // NaN unless the block is finite
      if (!(this->*run_sweep)(trace)) break;
    }
    for (Index j = 0; j < blocks_.n_columns; ++j) {  // an insertion sort
      V value = Sqrt(squared_norms_[j]) * scale;
      for (Index k = 0; k < j; ++k) {
        const V other = blocks_[k];
        blocks_[k] = Max(value, other);
        value = Min(value, other);
      }
      blocks_[j] = value;
    }
  }

 private:
  // Returns RunSweep for columns of `length` elements. Unrolling makes it a third faster.
  static auto SelectSweep(Index length) -> bool (ColumnJacobi::*)(const V&) const {
    if (length == 5) return &ColumnJacobi::RunSweep<5>;
    if (length == 6) return &ColumnJacobi::RunSweep<6>;
    if (length == 7) return &ColumnJacobi::RunSweep<7>;
    if (length == 8) return &ColumnJacobi::RunSweep<8>;
    return &ColumnJacobi::RunSweep<0>;
  }

  template <int kLength>
  PCANET_INLINE static V MultiplyColumns(const V* x, const V* y, Index length) {
    V sum = x[0] * y[0];
    ForEachIndex<(kLength > 0)>(1, length,
                                [&](Index i) PCANET_INLINE { sum = Fma(x[i], y[i], sum); });
    return sum;
  }

  // Sets `squared_norms_`, and returns their sum.
  V ComputeSquaredNorms() const {
    V trace = 0;
    for (Index j = 0; j < blocks_.n_columns; ++j) {
      const V* column = columns_ + j * blocks_.n_rows;
      squared_norms_[j] = MultiplyColumns<0>(column, column, blocks_.n_rows);
      trace = trace + squared_norms_[j];
    }
    return trace;
  }

  // Rotates each pair of columns once. Returns false if all pairs were orthogonal already. kLength
  // is the length of a column, or 0 for any length.
  template <int kLength>
  PCANET_NOINLINE bool RunSweep(const V& trace) const {
    constexpr T kEpsilon = std::numeric_limits<T>::epsilon();
    const Index length = kLength > 0 ? kLength : blocks_.n_rows, side = blocks_.n_columns;
    const V min_gap = trace * kEpsilon, min_squared_norm = min_gap * kEpsilon;
    bool has_rotated = false;
    for (Index p = 0; p < side; ++p) {
      for (Index q = p + 1; q < side; ++q) {
        V *const x = columns_ + p * length, *const y = columns_ + q * length;
        V &xx = squared_norms_[p], &yy = squared_norms_[q],
          xy = MultiplyColumns<kLength>(x, y, length);
        // A rotation changes the squared norms by about (x.y)^2 / |x.x - y.y|, or at most |x.y|.
        const V is_significant =
            xy * xy > (Min(xx, yy) + min_squared_norm) * kEpsilon * (Abs(xx - yy) + min_gap);
        if (!AnyLane(is_significant)) continue;
        has_rotated = true;
        const auto rotation = JacobiRotation<T>::template Create<true>(xx - yy, xy, is_significant);
        rotation.ApplyToProducts(xx, yy, xy);
        ForEachIndex<(kLength > 0)>(0, length,
                                    [&](Index i) PCANET_INLINE { rotation.Apply(x[i], y[i]); });
      }
    }
    return has_rotated;
  }

  const TallBlocks<T> blocks_;
  V *const columns_, *const squared_norms_;
};

}  // namespace

template <class T>
void ComputeSingularValues(const BlockChunk<T>& chunk) {
  for (Index first = 0; first < chunk.count; first += TallBlocks<T>::kCount)
    ColumnJacobi<T>(chunk, first).ComputeValues();
}

template void ComputeSingularValues(const BlockChunk<float>&);
template void ComputeSingularValues(const BlockChunk<double>&);

}  // namespace pcanet
