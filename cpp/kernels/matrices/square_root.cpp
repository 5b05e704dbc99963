#include "square_root.hpp"

#include <limits>

#include "kernels/base/parallel.hpp"
#include "symmetric.hpp"

namespace pcanet {
namespace {

// The iterates commute, so each product is symmetric and only its lower triangle is computed. With
// more steps than this, rounding makes that unstable, and full products are computed.
constexpr Index kMaxSymmetricSteps = 6;

}  // namespace

template <class T>
SquareRootSolver<T>::SquareRootSolver(Index side, RootAccuracy accuracy)
    : side_(side),
      pitch_(ComputeSquarePitch<T>(side)),
      y_(pitch_ * pitch_),
      z_(pitch_ * pitch_),
      t_(pitch_ * pitch_),
      next_(pitch_ * pitch_) {
  double min_root = accuracy.min_root;
  do {
    const double gain = std::sqrt(3 / (1 + min_root + min_root * min_root));
    min_root = gain * min_root * (3 - gain * gain * min_root * min_root) / 2;
    gains_.push_back(gain);
  } while (min_root < 1 - accuracy.tolerance);
}

template <class T>
void SquareRootSolver<T>::MultiplyMatrices(const T* left, const T* right, T factor, T* out) const {
  const Index pitch = pitch_;
  const bool use_symmetry = std::ssize(gains_) <= kMaxSymmetricSteps;
  const TileProduct<T, StridedOffsets, StridedOffsets> product = {left,  pitch,   {1},
                                                                  right, {pitch}, side_};
  product.ComputeTiles(side_, side_, use_symmetry,
                       [=](Index i, Index j, Vec<T> sums)
                           PCANET_INLINE { Store(out + i * pitch + j, factor * sums); });
  if (use_symmetry) MirrorLowerTriangle(out, pitch);
}

template <class T>
const T* SquareRootSolver<T>::ComputeRoot(const T* matrix) {
  const Index size = side_ * pitch_;
  Vec<T> max_magnitudes = {}, squares = {};
  for (Index i = 0; i < size; i += kLanes<T>)
    max_magnitudes = Max(max_magnitudes, Abs(Load(matrix + i)));
  const T magnitude = SumLanes(max_magnitudes);  // prevents overflow of the squares
  if (magnitude < std::numeric_limits<T>::min()) return y_.AllocateZeroed(pitch_ * pitch_);
  for (Index i = 0; i < size; i += kLanes<T>) {
    const Vec<T> values = Load(matrix + i) * (1 / magnitude);
    squares = Fma(values, values, squares);
  }
  // The 0.1% margin keeps rounding from raising a root above 1, where the next step would negate
  // it.
  const T norm = T(1.001) * magnitude * std::sqrt(SumLanes(squares));
  for (Index i = 0; i < size; ++i) y_[i] = matrix[i] * (1 / norm);

  for (Index step = 0; step < std::ssize(gains_); ++step) {
    const double gain = gains_[step];
    const auto cubic_coefficient = T(-gain * gain * gain / 2);
    if (step == 0) {
      for (Index i = 0; i < size; ++i) t_[i] = cubic_coefficient * y_[i];
    } else {
      MultiplyMatrices(z_.data(), y_.data(), cubic_coefficient, t_.data());
    }
    for (Index i = 0; i < side_; ++i) t_[i * (pitch_ + 1)] += T(1.5 * gain);
    MultiplyMatrices(y_.data(), t_.data(), 1, next_.data());
    std::swap(y_, next_);
    if (step == 0) {
      std::swap(z_, t_);
    } else if (step + 1 < std::ssize(gains_)) {
      MultiplyMatrices(t_.data(), z_.data(), 1, next_.data());
      std::swap(z_, next_);
    }
  }
  const T scale = std::sqrt(norm);
  for (Index i = 0; i < size; ++i) y_[i] *= scale;
  return y_.data();
}

template <class T>
void ComputeSquareRoots(const T* matrices, Index count, Index side, RootAccuracy accuracy, T* out,
                        int n_threads) {
  const Index pitch = ComputeSquarePitch<T>(side), size = pitch * pitch;
  PerThread<SquareRootSolver<T>> solvers(n_threads, side, accuracy);
  PerThread<Buffer<T>> inputs(n_threads, size);
  const auto compute_roots = [&](Index begin, Index end, int thread) {
    [[maybe_unused]] const FlushDenormals flush{};
    T* input = inputs[thread].data();
    for (Index m = begin; m < end; ++m) {
      const T* matrix = matrices + m * side * side;
      for (Index i = 0; i < side; ++i) {
        for (Index j = 0; j <= i; ++j) {
          input[i * pitch + j] = input[j * pitch + i] = matrix[i * side + j];
        }
      }
      const T* root = solvers[thread].ComputeRoot(input);
      for (Index i = 0; i < side; ++i)
        std::copy_n(root + i * pitch, side, out + (m * side + i) * side);
    }
  };
  ParallelRanges(count, 16 * size * side / kLanes<T>, n_threads, compute_roots);
}

template class SquareRootSolver<float>;
template void ComputeSquareRoots(const float*, Index, Index, RootAccuracy, float*, int);
template void ComputeSquareRoots(const double*, Index, Index, RootAccuracy, double*, int);

}  // namespace pcanet
