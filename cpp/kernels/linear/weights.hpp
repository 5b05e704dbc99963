// The weights of a group of classes, and their dot products with a row.
#pragma once

#include <numeric>

#include "kernels/simd/simd.hpp"
#include "matrix_views.hpp"

namespace pcanet {

inline constexpr int kAccumulators = 4;  // independent sums, which hide the latency of addition

// Weights of shape (feature, class), for sparse rows: one load serves all kWidth classes.
template <class Real, Index kWidth>
struct WeightsByFeature {
  static constexpr Index kStep = std::min(kWidth, kLanes<Real>), kVectors = kWidth / kStep;
  using V = std::conditional_t<kWidth == 1, Real, Vec<Real, kStep>>;
  Real* data;

  V& at(Index feature, Index v) const { return reinterpret_cast<V*>(data)[feature * kVectors + v]; }

  PCANET_INLINE static V MultiplyAdd(Real x, V w, V sum) {
    if constexpr (kWidth == 1) {
      return Fma(x, w, sum);
    } else {
      return Fma(Broadcast<Real, kStep>(x), w, sum);
    }
  }

  template <class Row>
  void Dot(const Row& row, uint16_t, Real* out) const {
    V sums[kAccumulators][kVectors] = {};
    row.ForEachChunk([&](const auto chunk) PCANET_INLINE {
      const auto add = [&](Index j, int accumulator) PCANET_INLINE {
        for (Index v = 0; v < kVectors; ++v) {
          sums[accumulator][v] =
              MultiplyAdd(Real(chunk.values[j]), at(chunk.column(j), v), sums[accumulator][v]);
        }
      };
      Index j = 0;
      for (; j + kAccumulators <= chunk.size; j += kAccumulators) {
#pragma GCC unroll 4
        for (int accumulator = 0; accumulator < kAccumulators; ++accumulator)
          add(j + accumulator, accumulator);
      }
      for (; j < chunk.size; ++j) add(j, 0);
    });
    for (Index v = 0; v < kVectors; ++v) {
      const V total = (sums[0][v] + sums[1][v]) + (sums[2][v] + sums[3][v]);
      std::memcpy(out + v * kStep, &total, sizeof(V));
    }
  }

  // Adds steps[k] * row to the weights of each class k. Most rows update few classes, so one vector
  // of classes is often enough.
  template <class Row>
  void AddScaledRow(const Row& row, const Real* steps) const {
    if constexpr (kVectors > 1) {
      const auto is_nonzero = [](Real step) { return step != 0; };
      const Index first = (std::find_if(steps, steps + kWidth - 1, is_nonzero) - steps) / kStep;
      if (std::none_of(steps + (first + 1) * kStep, steps + kWidth, is_nonzero)) {
        return AddVectors<1>(row, steps, first);
      }
    }
    AddVectors<kVectors>(row, steps, 0);
  }

  template <Index kCount, class Row>
  void AddVectors(const Row& row, const Real* steps, Index first) const {
    V step[kCount];
    std::memcpy(step, steps + first * kStep, sizeof(step));
    const WeightsByFeature weights = {data +
                                      first * kStep};  // a local copy, which stores cannot alias
    row.ForEachChunk([&](const auto chunk) PCANET_INLINE {
#pragma GCC unroll 4
      for (Index j = 0; j < chunk.size; ++j) {
        const auto x = Real(chunk.values[j]);
        V* w = &weights.at(chunk.column(j), 0);
        for (Index v = 0; v < kCount; ++v) w[v] = MultiplyAdd(x, step[v], w[v]);
      }
    });
  }
};

// Weights of shape (class, feature), for dense rows: inactive classes cost nothing.
template <class Real>
struct WeightsByClass {
  static constexpr Index N = kLanes<Real>;
  Real* data;
  Index pitch, n_classes;

  template <class Value>
  void Dot(const DenseRow<Value> row, uint16_t classes, Real* out) const {
    for (; classes != 0; classes &= classes - 1) {
      const int k = std::countr_zero(classes);
      const Real* w = data + k * pitch + row.first;
      Vec<Real> sums[kAccumulators] = {};
      const auto add = [&](Index j, int accumulator) PCANET_INLINE {
        sums[accumulator] = Fma(LoadAs<Real>(row.values + j), Load(w + j), sums[accumulator]);
      };
      Index j = 0;
      for (; j + kAccumulators * N <= row.size; j += kAccumulators * N) {
#pragma GCC unroll 4
        for (int accumulator = 0; accumulator < kAccumulators; ++accumulator)
          add(j + accumulator * N, accumulator);
      }
      for (; j + N <= row.size; j += N) add(j, 0);
      out[k] = SumLanes((sums[0] + sums[1]) + (sums[2] + sums[3]));
      for (; j < row.size; ++j) out[k] = Fma(Real(row.values[j]), w[j], out[k]);
    }
  }

  template <class Value>
  void AddScaledRow(const DenseRow<Value> row, const Real* steps) const {
    for (Index k = 0; k < n_classes; ++k) {
      const Real step = steps[k];
      if (step == 0) continue;
      Real* __restrict w = data + k * pitch + row.first;
      for (Index j = 0; j < row.size; ++j) w[j] = Fma(Real(row.values[j]), step, w[j]);
    }
  }
};

// Returns |row|^2, summed in an order that is the same for every sparse format.
template <class Row>
PCANET_NOINLINE double ComputeSquaredNorm(const Row& row) {
  constexpr Index kSums = 16;
  double sums[kSums] = {};
  row.ForEachChunk([&](const auto chunk) PCANET_INLINE {
    const auto square = [&](Index j) { return double(chunk.values[j]) * chunk.values[j]; };
    Index j = 0;
    for (; j + kSums <= chunk.size; j += kSums) {
      for (Index k = 0; k < kSums; ++k) sums[k] += square(j + k);
    }
    for (; j < chunk.size; ++j) sums[0] += square(j);
  });
  return std::accumulate(sums, sums + kSums, 0.0);
}

}  // namespace pcanet
