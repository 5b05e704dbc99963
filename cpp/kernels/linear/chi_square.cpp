#include "chi_square.hpp"

#include <limits>
#include <span>

#include "kernels/base/parallel.hpp"
#include "kernels/simd/simd.hpp"

namespace pcanet {
namespace {

constexpr Index kChunkColumns = 64;  // terms summed in float before accumulating in double
constexpr Index kWindowBytes = 1 << 18, kRowsPerGroup = 64;

// Returns the sum of a b / (a + b) over `count` columns, for one vector of the panel's histograms.
FloatVec SumHarmonicTerms(const float* a, const float* const* columns, Index count, Index lane) {
  FloatVec sum = {};
  for (Index j = 0; j < count; ++j) {
    const FloatVec b = Load(columns[j] + lane);
    sum += b / (b + a[j]) * a[j];
  }
  return sum;
}

// Products of uint8 counts cannot overflow, so two terms share one division. Reads one extra column
// if `count` is odd.
FloatVec SumHarmonicTerms(const float* a, const uint8_t* const* columns, Index count, Index lane) {
  FloatVec sum = {};
  for (Index j = 0; j < count; j += 2) {
    const auto b = LoadAs<float>(columns[j] + lane), next_b = LoadAs<float>(columns[j + 1] + lane);
    const FloatVec total = b + a[j], next_total = next_b + a[j + 1];
    sum += Fma(b * a[j], next_total, next_b * a[j + 1] * total) / (total * next_total);
  }
  return sum;
}

// Since (a - b)^2 / (a + b) = b + a - 4 a b / (a + b), all terms except b vanish where a = 0. Adds
// those terms to `sums`.
template <class Row, class Value>
void AddSparseTerms(const Row row, Panel<Value> panel, double* sums) {
  // Next to a uint8 count b, clamping `a` to these bounds does not change the float result.
  constexpr float kMinValue = sizeof(Value) == 1 ? 1e-15f : std::numeric_limits<float>::min();
  constexpr float kMaxValue = sizeof(Value) == 1 ? 1e15f : std::numeric_limits<float>::max();
  const auto column = [=](Index j) {
    return panel.values + row.column(std::min(j, row.size - 1)) * panel.count;
  };
  for (Index start = 0; start < row.size; start += kChunkColumns) {
    const Index count = std::min(kChunkColumns, row.size - start);
    const Value* columns[kChunkColumns + 1];
    float a[kChunkColumns + 1];
    double total = 0;
    for (Index j = 0; j < count; ++j) {
      const Value* prefetched = column(start + j + kChunkColumns);
      __builtin_prefetch(prefetched);
      __builtin_prefetch(prefetched + panel.count - 1);
      columns[j] = column(start + j);
      total += row.values[start + j];
    }
    for (Index j = 0; j < count; ++j) a[j] = Min(Max(row.values[start + j], kMinValue), kMaxValue);
    columns[count] = columns[0], a[count] = kMinValue;
    for (Index lane = 0; lane < panel.count; lane += kFloatLanes) {
      const FloatVec harmonic_sums = SumHarmonicTerms(a, columns, count, lane);
      for (Index i = 0; i < kFloatLanes; ++i) sums[lane + i] += total - 4.0 * harmonic_sums[i];
    }
  }
}

// Processes all rows for one window of columns at a time, while that part of `panel` is in cache.
template <class Column, class Value>
void AddTermsByWindow(std::span<SparseRow<float, Column>> rows, Panel<Value> panel, double* sums) {
  const Index window = kWindowBytes / (panel.count * sizeof(Value));
  for (Index limit = window, n_remaining = 1; n_remaining > 0; limit += window) {
    n_remaining = 0;
    for (size_t q = 0; q < rows.size(); ++q) {
      auto& row = rows[q];
      const Column* end = row.columns + std::min(row.size, window);
      const Index size = std::lower_bound(row.columns, end, limit) - row.columns;
      AddSparseTerms(SparseRow<float, Column>{row.values, row.columns, size}, panel,
                     sums + q * kPanelRows);
      row = {row.values + size, row.columns + size, row.size - size};
      n_remaining += row.size;
    }
  }
}

// Returns the entries of row `i` before (half = 0) or from (half = 1) the middle column.
template <class Column>
SparseRow<float, Column> GetHalfRow(const SparseRows<float, Column>& rows, Index i, int half) {
  const Index begin = rows.starts[i], end = rows.starts[i + 1];
  const Index middle =
      std::lower_bound(rows.columns + begin, rows.columns + end, GetPartColumn(rows.width, 1, 2)) -
      rows.columns;
  return half == 0 ? rows.GetEntries(begin, middle) : rows.GetEntries(middle, end);
}

}  // namespace

template <class Column, class Value>
void ComputeChiSquareDistances(const SparseRows<float, Column>& rows, Panel<Value> panel,
                               double* out, int n_threads) {
  const Index n_groups = CeilDiv(rows.count, kRowsPerGroup);
  std::vector<double> partial_sums(2 * rows.count * kPanelRows);
  const double cycles =
      4.0 * double(rows.n_values() + rows.count) * double(CeilDiv(panel.count, kFloatLanes));
  ParallelFor(2 * n_groups, LimitThreadCount(cycles, n_threads), [&](Index task, int) {
    const Index first = task / 2 * kRowsPerGroup,
                count = std::min(kRowsPerGroup, rows.count - first);
    const int half = int(task % 2);
    SparseRow<float, Column> group[kRowsPerGroup];
    for (Index q = 0; q < count; ++q) group[q] = GetHalfRow(rows, first + q, half);
    AddTermsByWindow<Column>({group, size_t(count)}, panel,
                             &partial_sums[(half * rows.count + first) * kPanelRows]);
  });
  for (Index q = 0; q < rows.count; ++q) {
    const double *first = &partial_sums[q * kPanelRows], *second = first + rows.count * kPanelRows;
    for (Index i = 0; i < panel.count; ++i) {
      out[q * panel.count + i] = std::max(0.0, panel.totals[i] + first[i] + second[i]);
    }
  }
}

template void ComputeChiSquareDistances(const SparseRows<float, int32_t>&, Panel<float>, double*,
                                        int);
template void ComputeChiSquareDistances(const SparseRows<float, int32_t>&, Panel<uint8_t>, double*,
                                        int);
template void ComputeChiSquareDistances(const SparseRows<float, int64_t>&, Panel<float>, double*,
                                        int);
template void ComputeChiSquareDistances(const SparseRows<float, int64_t>&, Panel<uint8_t>, double*,
                                        int);

}  // namespace pcanet
