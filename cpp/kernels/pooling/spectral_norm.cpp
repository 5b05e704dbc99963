// The largest singular value of blocks that fit the vector lanes, and its gradient.
#include "jacobi.hpp"
#include "svd.hpp"

namespace pcanet {
namespace {

// [[a, b], [c, d]] is the sum of a scaled rotation and a scaled reflection, and its spectral norm
// is the sum of the two scales: (|(a + d, b - c)| + |(a - d, b + c)|) / 2.
template <class T>
void ComputeNorms2x2(const BlockChunk<T> chunk) {
  using V = Vec<T>;
  for (Index i = 0; i < chunk.count; i += kLanes<T>) {
    T* const block = chunk.elements + i;
    const Index pitch = chunk.pitch;
    V a = Load(block), b = Load(block + pitch), c = Load(block + 2 * pitch),
      d = Load(block + 3 * pitch);
    const PowerOfTwoScale<V> scale(Max(Max(Abs(a), Abs(b)), Max(Abs(c), Abs(d))));
    a *= scale.down, b *= scale.down, c *= scale.down, d *= scale.down;
    const V rotation = Sqrt(Fma(a + d, a + d, (b - c) * (b - c)));
    const V reflection = Sqrt(Fma(a - d, a - d, (b + c) * (b + c)));
    Store(chunk.values + i, (rotation + reflection) * T(0.5) * scale.up);
    if (!chunk.compute_gradient) continue;
    // If the singular values are equal, one part is 0, and any direction for it gives a valid u1
    // v1^T.
    const V half = rotation + reflection == 0 ? V{} : V{} + T(0.5);
    const auto normalize = [&](V x, V y, V length) PCANET_INLINE {
      const V factor = half / length;
      return std::pair{length == 0 ? half : x * factor, length == 0 ? V{} : y * factor};
    };
    const auto [cos1, sin1] = normalize(a + d, b - c, rotation);
    const auto [cos2, sin2] = normalize(a - d, b + c, reflection);
    Store(block, cos1 + cos2);
    Store(block + pitch, sin1 + sin2);
    Store(block + 2 * pitch, sin2 - sin1);
    Store(block + 3 * pitch, cos1 - cos2);
  }
}

// The two-sided Jacobi method on G = A^T A, for its largest eigenvalue sigma1^2 alone.
//
// Each step rotates index 0 with all others, which moves that eigenvalue to G[0][0]. Only every
// second step rotates the remaining pairs first, since they are more and matter less. A lane whose
// G[0][0] has converged gets identity rotations, so its result does not depend on the other lanes.
//
// kSide is the shorter side of a block, for which the loops are unrolled, or 0 for any side.
template <class T, int kSide>
class GramJacobi {
  using V = VectorPair<Vec<T>>;
  using Rotation = JacobiRotation<T>;
  static constexpr int kMinSteps = 3, kMaxSteps = 2 * kMaxJacobiSweeps;

 public:
  static void ComputeNorms(const BlockChunk<T>& chunk) {
    const Index n_values = CountValues(std::min(chunk.window.height, chunk.window.width));
    const Index max_rotations = chunk.compute_gradient ? kMaxJacobiSweeps * n_values : 0;
    V* const scratch = reinterpret_cast<V*>(chunk.scratch.AllocateUninitialized(
        (n_values + 2 * max_rotations) * TallBlocks<T>::kCount));
    for (Index first = 0; first < chunk.count; first += TallBlocks<T>::kCount) {
      V local_values[CountValues(std::max(kSide, 1))];
      const TallBlocks<T> blocks(chunk, first);
      GramJacobi solver(blocks, chunk.compute_gradient, kSide > 0 ? local_values : scratch,
                        reinterpret_cast<Rotation*>(scratch + n_values));
      *reinterpret_cast<V*>(chunk.values + first) = solver.ComputeNormAndGradient();
    }
  }

 private:
  PCANET_INLINE GramJacobi(const TallBlocks<T>& blocks, bool compute_gradient, V* values,
                           Rotation* rotations)
      : blocks_(blocks),
        compute_gradient_(compute_gradient),
        values_(values),
        next_rotation_(rotations) {}

  // `values_` holds the lower triangle of G row by row, followed by one work vector.
  static constexpr Index CountValues(Index side) { return side * (side + 3) / 2; }
  PCANET_INLINE V& gram(size_t j, size_t k) const { return values_[j * (j + 1) / 2 + k]; }
  PCANET_INLINE V& vector(Index j) const { return gram(side(), j); }
  PCANET_INLINE Index side() const { return kSide > 0 ? kSide : blocks_.n_columns; }

  template <class Body>
  PCANET_INLINE static void ForEach(Index begin, Index end, Body body) {
    ForEachIndex<(kSide > 0)>(begin, end, body);
  }

  // Returns sigma1, and replaces the blocks by u1 v1^T if the gradient is requested.
  PCANET_INLINE V ComputeNormAndGradient() {
    const auto [down, up] = blocks_.FindScales();
    ComputeGram(down);
    V is_active = V(1) > 0;
    int n_steps = 0;
    do {
      if (n_steps % 2 == 1)
        ForEach(1, side() - 1, [&](Index p) PCANET_INLINE { RotateIndex<false>(p, is_active); });
      RotateIndex<true>(0, is_active);
      if (++n_steps >= kMinSteps) is_active = is_active & FindUnconvergedLanes();
    } while (AnyLane(is_active) && n_steps < kMaxSteps);
    const V norm = Sqrt(gram(0, 0));
    if (compute_gradient_) {
      ComputeEigenvector(n_steps);
      WriteGradient(down, (norm > 0) & (1 / norm));
    }
    return norm * up;
  }

  // Computes G for the blocks times `factor`.
  PCANET_INLINE void ComputeGram(V factor) const {
    ForEach(0, side(), [&](Index j) PCANET_INLINE {
      ForEach(0, j + 1, [&](Index k) PCANET_INLINE { gram(j, k) = 0; });
    });
    for (Index i = 0; i < blocks_.n_rows; ++i) {
      ForEach(0, side(), [&](Index j) PCANET_INLINE {
        const V x = blocks_(i, j) * factor;
        vector(j) = x;
        ForEach(0, j + 1,
                [&](Index k) PCANET_INLINE { gram(j, k) = Fma(x, vector(k), gram(j, k)); });
      });
    }
  }

  // Rotates index `p` with each later index. For the gradient, the rotations are recorded.
  template <bool kSort>
  PCANET_INLINE void RotateIndex(Index p, V is_active) {
    ForEach(p + 1, side(), [&](Index q) PCANET_INLINE {
      const auto rotation =
          Rotation::template Create<kSort>(gram(p, p) - gram(q, q), gram(q, p), is_active);
      rotation.ApplyToProducts(gram(p, p), gram(q, q), gram(q, p));
      ForEach(0, p, [&](Index r) PCANET_INLINE { rotation.Apply(gram(p, r), gram(q, r)); });
      ForEach(p + 1, q, [&](Index r) PCANET_INLINE { rotation.Apply(gram(r, p), gram(q, r)); });
      ForEach(q + 1, side(),
              [&](Index r) PCANET_INLINE { rotation.Apply(gram(r, p), gram(r, q)); });
      if (compute_gradient_) *next_rotation_++ = rotation;
    });
  }

  // Let m = G[0][0] (1 + tolerance), and w[j] = 1 / (m - G[j][j]). If G[j][k]^2 w[j] w[k], summed
  // over j != k, is at most 1, then m I - G is positive semidefinite, so no eigenvalue exceeds m.
  PCANET_INLINE V FindUnconvergedLanes() const {
    // The error of the eigenvector is the square root of that of the eigenvalue.
    constexpr T kTolerance = 4 * std::numeric_limits<T>::epsilon();
    const V margin = gram(0, 0) * (compute_gradient_ ? kTolerance * kTolerance : kTolerance);
    V sum = 0;
    ForEach(0, side(), [&](Index j) PCANET_INLINE {
      vector(j) = 1 / Max(gram(0, 0) - gram(j, j), margin);
      V row_sum = 0;
      ForEach(0, j, [&](Index k) PCANET_INLINE {
        row_sum = Fma(gram(j, k) * gram(j, k), vector(k), row_sum);
      });
      sum = Fma(row_sum, vector(j), sum);
    });
    return sum > T(0.5);
  }

  // Sets `vector` to v1, by applying the inverse rotations to the first axis in reverse order.
  PCANET_INLINE void ComputeEigenvector(int n_steps) {
    ForEach(0, side(), [&](Index j) PCANET_INLINE { vector(j) = T(j == 0); });
    const auto undo_rotations = [&](Index p) PCANET_INLINE {
      ForEach(1, side() - p, [&](Index i) PCANET_INLINE {
        (--next_rotation_)->Apply(vector(side() - i), vector(p));  // the operands are swapped
      });
    };
    for (int step = n_steps - 1; step >= 0; --step) {
      undo_rotations(0);
      if (step % 2 == 1)
        ForEach(2, side(), [&](Index i) PCANET_INLINE { undo_rotations(side() - i); });
    }
  }

  // Replaces A by u1 v1^T, where u1 = A v1 / sigma1.
  PCANET_INLINE void WriteGradient(V factor, V inverse_norm) const {
    for (Index i = 0; i < blocks_.n_rows; ++i) {
      V left = 0;
      ForEach(0, side(),
              [&](Index j) PCANET_INLINE { left = Fma(blocks_(i, j) * factor, vector(j), left); });
      left = left * inverse_norm;
      ForEach(0, side(), [&](Index j) PCANET_INLINE { blocks_(i, j) = left * vector(j); });
    }
  }

  const TallBlocks<T>& blocks_;
  const bool compute_gradient_;
  V* const values_;
  Rotation* next_rotation_;
};

}  // namespace

template <class T>
void ComputeSpectralNorms(const BlockChunk<T>& chunk) {
  if (chunk.window == Size{2, 2}) return ComputeNorms2x2(chunk);
  const Index side = std::min(chunk.window.height, chunk.window.width);
  if (side == 3) return GramJacobi<T, 3>::ComputeNorms(chunk);
  if (side == 4) return GramJacobi<T, 4>::ComputeNorms(chunk);
  if (side == 5) return GramJacobi<T, 5>::ComputeNorms(chunk);
  GramJacobi<T, 0>::ComputeNorms(chunk);
}

template void ComputeSpectralNorms(const BlockChunk<float>&);
template void ComputeSpectralNorms(const BlockChunk<double>&);

}  // namespace pcanet
