#include "matrix_views.hpp"

#include <limits>

#include "kernels/base/parallel.hpp"
#include "kernels/simd/simd.hpp"

namespace pcanet {
namespace {

template <class Value>
bool HasNonFinite(const Value* values, Index size) {
  int non_finite = 0;
  for (Index j = 0; j < size; ++j) {
    non_finite |= !(std::abs(values[j]) <= std::numeric_limits<Value>::max());
  }
  return non_finite;
}

template <class Value>
ValidationResult CheckRow(const DenseRows<Value>& rows, Index i) {
  return {.not_finite = HasNonFinite(rows[i].values, rows.width)};
}

template <class Value, class Column>
ValidationResult CheckRow(const SparseRows<Value, Column>& rows, Index i) {
  const auto row = rows[i];
  if (row.size == 0) return {};
  auto min_column = row.columns[0], max_column = min_column;
  int is_unsorted = 0;
  for (Index j = 1; j < row.size; ++j) {
    min_column = std::min(min_column, row.columns[j]);
    max_column = std::max(max_column, row.columns[j]);
    is_unsorted |= row.columns[j] <= row.columns[j - 1];
  }
  const Column* start = row.columns;
  for (Index k = 1, n = rows.CountSlices(i); k < n && !is_unsorted; ++k) {
    start = std::lower_bound(start, row.columns + row.size, GetPartColumn(rows.width, k, n));
    rows.slice_starts[rows.starts[i] / kMinSliceSize + k] = {start - rows.columns, 0};
  }
  return {min_column < 0 || max_column >= rows.width, HasNonFinite(row.values, row.size),
          is_unsorted != 0};
}

ValidationResult CheckRow(const PackedRows& rows, Index i) {
  constexpr Index kChunkSize = 64;  // entries whose column differences sum within uint16
  const Index end = rows.starts[i + 1];
  Index entry = rows.starts[i], column = 0;
  const auto advance_below = [&](Index limit) {
    for (; entry + kChunkSize <= end; entry += kChunkSize) {
      uint16_t distance = 0;
      for (Index j = 0; j < kChunkSize; ++j)
        distance += rows.entries[entry + j] / kPackedCountLimit;
      if (column + distance >= limit) break;
      column += distance;
    }
    for (; entry < end && column + rows.entries[entry] / kPackedCountLimit < limit; ++entry) {
      column += rows.entries[entry] / kPackedCountLimit;
    }
  };
  for (Index k = 1, n = rows.CountSlices(i); k < n; ++k) {
    advance_below(GetPartColumn(rows.width, k, n));
    rows.slice_starts[rows.starts[i] / kMinSliceSize + k] = {entry, column};
  }
  advance_below(rows.width);
  return {.malformed = entry < end};
}

// Returns the inclusive prefix sums of the lanes.
template <size_t kShift = 1, class V>
PCANET_INLINE inline V ComputePrefixSums(V value) {
  constexpr size_t N = sizeof(V) / sizeof(Lane<V>);
  if constexpr (kShift == N) {
    return value;
  } else {
    return ComputePrefixSums<2 * kShift>(
        value + [&]<size_t... I>(std::index_sequence<I...>) PCANET_INLINE {
          return __builtin_shufflevector(V{}, value, (I + N - kShift)...);
        }(std::make_index_sequence<N>()));
  }
}

}  // namespace

void PackedRow::UnpackChunk(Index start, Index count, int32_t column, float* values,
                            int32_t* columns) const {
  constexpr Index N = kFloatLanes;
  const PackedRow row = *this;  // a local copy, which stores cannot alias
  Vec<int32_t> base_column = Broadcast(column);
  const auto unpack = [&](const uint16_t* source, Index j) PCANET_INLINE {
    const Vec<int32_t> packed = LoadWidened(source);
    __builtin_prefetch(source + count);  // the next chunk, which is not yet in cache
    const Vec<int32_t> distances = ComputePrefixSums(packed >> kPackedCountBits);
    const auto counts = __builtin_convertvector(packed & int32_t(kPackedCountLimit - 1), FloatVec);
    Store(columns + j, distances + base_column);
    Store(values + j, (row.apply_sqrt ? Sqrt(counts) : counts) * row.scale);
    base_column += Broadcast(distances[N - 1]);
  };
  Index j = 0;
  for (; j + N <= count; j += N) unpack(row.entries + start + j, j);
  if (j == count) return;
  uint16_t tail[N] = {};
  std::copy_n(row.entries + start + j, count - j, tail);
  unpack(tail, j);
}

ValidationResult ValidateMatrix(const AnyMatrix& matrix, int n_threads) {
  std::atomic<bool> malformed = false, not_finite = false, unsorted = false;
  const auto check = [&](Index begin, Index end, int) {
    for (Index i = begin; i < end; ++i) {
      const ValidationResult validation =
          std::visit([i](const auto& rows) { return CheckRow(rows, i); }, matrix);
      if (validation.malformed) malformed = true;
      if (validation.not_finite) not_finite = true;
      if (validation.unsorted) unsorted = true;
    }
  };
  ParallelRanges(GetRowCount(matrix), GetMeanRowSize(matrix), n_threads, check);
  return {malformed, not_finite, unsorted};
}

}  // namespace pcanet
