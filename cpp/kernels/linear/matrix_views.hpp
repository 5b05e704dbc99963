// Read-only views of the rows of a matrix: dense, CSR or packed.
//
// A row's ForEachChunk visits its entries in order, as dense or sparse rows whose size is a
// multiple of 64, except for the last.
//
// A long row consists of a power of two of slices, which are nearly equal ranges of columns. Their
// number depends only on the row, so that a sum over them can be the same on any number of threads.
// GetPart(i, k, n) returns part k of n of row i, where n is a power of two up to CountSlices(i).
#pragma once

#include <algorithm>
#include <bit>
#include <variant>

#include "kernels/histogram/packed.hpp"

namespace pcanet {

inline constexpr Index kMinSliceSize = 256, kMaxSlices = 64;

// Returns the number of slices of a sparse row with `size` nonzeros.
constexpr Index CountSparseSlices(Index size) {
  if (size < 4 * kMinSliceSize) return 1;
  return std::min<Index>(std::bit_floor(size_t(size / kMinSliceSize)), kMaxSlices);
}

// Returns the number of slices of a dense row, whose values take far less time each.
constexpr Index CountDenseSlices(Index width) { return CountSparseSlices(width / 4); }

// Returns the first column of part `k` of `n`, or `width` if k = n. Parts start on a cache line.
constexpr Index GetPartColumn(Index width, Index k, Index n) {
  return k == n ? width : (width * k >> std::countr_zero(size_t(n))) / 16 * 16;
}

// The start of a slice of a sparse row. Slice k of a row whose first entry is e has its start at
// index e / kMinSliceSize + k of a table, so the rows do not overlap in it.
struct SliceStart {
  Index entry;
  Index previous_column;  // of the preceding entry; set for packed rows only
};

// Returns the length of that table for a matrix with `n_values` nonzeros.
constexpr Index CountSliceStarts(Index n_values) { return n_values / kMinSliceSize + 1; }

// Returns the start of part `k` of `n` of row `i` of a sparse or packed matrix, or its end if k =
// n.
template <class Rows>
SliceStart GetPartStart(const Rows& rows, Index i, Index k, Index n) {
  if (k == 0) return {rows.starts[i], 0};
  if (k == n) return {rows.starts[i + 1], 0};
  const Index slice = k * rows.CountSlices(i) >> std::countr_zero(size_t(n));
  return rows.slice_starts[rows.starts[i] / kMinSliceSize + slice];
}

template <class Value>
struct DenseRow {
  const Value* values;
  Index first, size;

  Index column(Index j) const { return first + j; }
  PCANET_INLINE void ForEachChunk(auto body) const { body(*this); }
};

template <class Row>
inline constexpr bool kIsDense = false;
template <class Value>
inline constexpr bool kIsDense<DenseRow<Value>> = true;

template <class Value, class Column>
struct SparseRow {
  const Value* values;
  const Column* columns;
  Index size;

  Index column(Index j) const { return columns[j]; }
  PCANET_INLINE void ForEachChunk(auto body) const { body(*this); }
};

// A row in the format of packed.hpp. Unpacking a whole chunk first lets the CPU overlap many loads
// of weights.
struct PackedRow {
  const uint16_t* entries;
  Index size, first;
  float scale;
  bool apply_sqrt;

  PCANET_INLINE void ForEachChunk(auto body) const {
    constexpr Index kChunkSize = 1024;
    alignas(64) float values[kChunkSize];
    alignas(64) int32_t columns[kChunkSize];
    for (Index start = 0; start < size; start += kChunkSize) {
      const Index count = std::min(kChunkSize, size - start);
      UnpackChunk(start, count, start == 0 ? int32_t(first) : columns[kChunkSize - 1], values,
                  columns);
      body(SparseRow<float, int32_t>{values, columns, count});
    }
  }

  void UnpackChunk(Index start, Index count, int32_t column, float* values, int32_t* columns) const;
};

template <class Value>
struct DenseRows {
  const Value* values;
  Index count, width;

  DenseRow<Value> operator[](Index i) const { return {values + i * width, 0, width}; }
  Index CountSlices(Index) const { return CountDenseSlices(width); }
  DenseRow<Value> GetPart(Index i, Index k, Index n) const {
    const Index first = GetPartColumn(width, k, n);
    return {values + i * width + first, first, GetPartColumn(width, k + 1, n) - first};
  }
  Index n_values() const { return count * width; }
};

template <class Value, class Column>
struct SparseRows {
  const Value* values;
  const Column *columns, *starts;
  SliceStart* slice_starts;  // set by ValidateMatrix
  Index count, width;

  SparseRow<Value, Column> operator[](Index i) const {
    return GetEntries(starts[i], starts[i + 1]);
  }
  Index CountSlices(Index i) const { return CountSparseSlices(starts[i + 1] - starts[i]); }
  SparseRow<Value, Column> GetPart(Index i, Index k, Index n) const {
    return GetEntries(GetPartStart(*this, i, k, n).entry, GetPartStart(*this, i, k + 1, n).entry);
  }
  SparseRow<Value, Column> GetEntries(Index begin, Index end) const {
    return {values + begin, columns + begin, end - begin};
  }
  Index n_values() const { return starts[count]; }
};

// The values of row i are scales[i] times its counts, or times their square roots if `apply_sqrt`.
struct PackedRows {
  const uint16_t* entries;
  const int64_t* starts;
  const float* scales;
  bool apply_sqrt;
  SliceStart* slice_starts;  // set by ValidateMatrix
  Index count, width;

  PackedRow operator[](Index i) const { return GetEntries(i, starts[i], starts[i + 1], 0); }
  Index CountSlices(Index i) const { return CountSparseSlices(starts[i + 1] - starts[i]); }
  PackedRow GetPart(Index i, Index k, Index n) const {
    const SliceStart start = GetPartStart(*this, i, k, n);
    return GetEntries(i, start.entry, GetPartStart(*this, i, k + 1, n).entry,
                      start.previous_column);
  }
  PackedRow GetEntries(Index i, Index begin, Index end, Index column) const {
    return {entries + begin, end - begin, column, scales[i], apply_sqrt};
  }
  Index n_values() const { return starts[count]; }
};

// All matrix formats that the kernels read without a copy.
using AnyMatrix = std::variant<DenseRows<float>, DenseRows<double>, SparseRows<float, int32_t>,
                               SparseRows<float, int64_t>, SparseRows<double, int32_t>,
                               SparseRows<double, int64_t>, PackedRows>;

inline Index GetRowCount(const AnyMatrix& matrix) {
  return std::visit([](const auto& rows) { return rows.count; }, matrix);
}

inline Index CountSlices(const AnyMatrix& matrix, Index i) {
  return std::visit([=](const auto& rows) { return rows.CountSlices(i); }, matrix);
}

inline Index GetMeanRowSize(const AnyMatrix& matrix) {
  const Index n_values = std::visit([](const auto& rows) { return rows.n_values(); }, matrix);
  return n_values / std::max<Index>(GetRowCount(matrix), 1);
}

inline bool IsDense(const AnyMatrix& rows) {
  return std::holds_alternative<DenseRows<float>>(rows) ||
         std::holds_alternative<DenseRows<double>>(rows);
}

// The result of validating a matrix.
struct ValidationResult {
  bool malformed = false;  // a column index is out of range, so no kernel may read the matrix
  bool not_finite = false;
  bool unsorted = false;  // the column indices of a row are not strictly increasing
};

// Validates all rows in one parallel pass, and sets the `slice_starts` of a sparse or packed
// matrix.
ValidationResult ValidateMatrix(const AnyMatrix& rows, int n_threads);

}  // namespace pcanet
