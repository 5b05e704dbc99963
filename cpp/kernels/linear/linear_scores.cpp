#include "linear_scores.hpp"

#include "kernels/base/parallel.hpp"
#include "kernels/gemm/matrix_product.hpp"
#include "weights.hpp"

namespace pcanet {
namespace {

// Computes kVectors vectors of N scores at a time. The last vectors are shifted back to end at
// n_scores.
template <Index N, int kVectors, class Row>
void ScoreRow(const Row& row, const double* weights, Index n_scores, double* out) {
  for (Index first = 0; first < n_scores; first += kVectors * N) {
    Index starts[kVectors];
    Vec<double, N> sums[2][kVectors] = {};  // two accumulators hide the latency of addition
    for (int v = 0; v < kVectors; ++v) starts[v] = std::min(first + v * N, n_scores - N);
    row.ForEachChunk([&](const auto chunk) PCANET_INLINE {
      const auto add = [&](Index j, int accumulator) PCANET_INLINE {
        const auto x = Broadcast<double, N>(chunk.values[j]);
        const double* w = weights + chunk.column(j) * n_scores;
#pragma GCC unroll 4
        for (int v = 0; v < kVectors; ++v) {
          sums[accumulator][v] = Fma(x, Load<double, N>(w + starts[v]), sums[accumulator][v]);
        }
      };
      for (Index j = 0; j + 1 < chunk.size; j += 2) add(j, 0), add(j + 1, 1);
      if (chunk.size % 2) add(chunk.size - 1, 0);
    });
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) Store(out + starts[v], sums[0][v] + sums[1][v]);
  }
}

// Computes a single score with several accumulators, to hide the latency of addition.
template <class Row>
void ScoreSingleOutput(const Row& row, const double* weights, double* out) {
  double* data = const_cast<double*>(weights);  // Dot only reads them
  if constexpr (kIsDense<Row>) {
    WeightsByClass<double>{data, 0, 1}.Dot(row, 1, out);
  } else {
    WeightsByFeature<double, 1>{data}.Dot(row, 1, out);
  }
}

// Reads the weights of each feature once and sequentially, which is faster than ScoreRow for large
// `n_scores`.
template <class Row>
void ScoreManyOutputs(const Row& row, const double* weights, Index n_scores,
                      double* __restrict out) {
  constexpr Index kUnroll = 4;
  std::fill_n(out, n_scores, 0.0);
  row.ForEachChunk([&](const auto chunk) PCANET_INLINE {
    for (Index j = 0; j < chunk.size; j += kUnroll) {
      double x[kUnroll];
      const double* w[kUnroll];
      for (Index i = 0; i < kUnroll; ++i) {
        x[i] = j + i < chunk.size ? chunk.values[j + i] : 0;
        w[i] = weights + chunk.column(std::min(j + i, chunk.size - 1)) * n_scores;
      }
      for (Index k = 0; k < n_scores; ++k) {
        out[k] += (x[0] * w[0][k] + x[1] * w[1][k]) + (x[2] * w[2][k] + x[3] * w[3][k]);
      }
    }
  });
}

template <class Rows>
void ScoreRows(const Rows& rows, const double* weights, Index n_scores, double* out,
               int n_threads) {
  constexpr bool kDense = kIsDense<decltype(rows[0])>;
  constexpr Index kScoreLanes = std::min<Index>(kLanes<double>, 4);
  if constexpr (kDense) {
    const MatrixView<double> right = {weights, rows.width, n_scores};
    const MatrixView<std::remove_cvref_t<decltype(*rows.values)>> left = {rows.values, rows.count,
                                                                          rows.width};
    if (n_scores > 1) return MultiplyMatrices(left, right, false, out, n_threads);
  }
  const Index cycles = GetMeanRowSize(rows) * (3 + n_scores / kScoreLanes);
  ParallelRanges(rows.count, cycles, n_threads, [&](Index begin, Index end, int) {
    for (Index i = begin; i < end; ++i) {
      double* scores = out + i * n_scores;
      if (n_scores == 1) {
        ScoreSingleOutput(rows[i], weights, scores);
      } else if constexpr (!kDense) {
        const auto score = n_scores < kScoreLanes ? ScoreRow<2, 2, decltype(rows[i])>
                           : n_scores <= 6 * kScoreLanes
                               ? ScoreRow<kScoreLanes, 3, decltype(rows[i])>
                               : ScoreManyOutputs<decltype(rows[i])>;
        score(rows[i], weights, n_scores, scores);
      }
    }
  });
}

}  // namespace

void ComputeLinearScores(const AnyMatrix& matrix, const double* weights, Index n_scores,
                         double* out, int n_threads) {
  std::visit([&](const auto& rows) { ScoreRows(rows, weights, n_scores, out, n_threads); }, matrix);
}

}  // namespace pcanet
