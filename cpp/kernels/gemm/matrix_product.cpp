#include "matrix_product.hpp"

#include "kernels/base/buffer.hpp"
#include "kernels/base/parallel.hpp"
#include "tile_product.hpp"

namespace pcanet {
namespace {

constexpr Index kMaxBlockRows = 192, kBlockDepth = 256, kMinRowsToPack = 8;
constexpr Index kSparseVectors = 8, kSparseStrip = kSparseVectors * kFloatLanes;

// Copies the (n_rows, n_columns) block at (top, left) to `out`, whose rows are padded to whole
// vectors. It is not inlined, because GCC copies rows that it knows to be short with a slow `rep
// movs`.
template <class Value, class Real>
PCANET_NOINLINE void CopyBlock(MatrixView<Value> matrix, Index top, Index left, Index n_rows,
                               Index n_columns, Real* out, Index pitch) {
  constexpr Index N = kLanes<Real>;
  const auto at = [=](Index i, Index j) { return matrix.at(top + i, left + j); };
  Index i = 0;
  for (; !matrix.is_column_major && i < n_rows; ++i)
    std::copy_n(at(i, 0), n_columns, out + i * pitch);
  for (; i + N <= n_rows; i += N) {
    for (Index j = 0; j < n_columns; j += N) {
      std::array<Vec<Real>, N> tile;
      for (Index k = 0; k < N; ++k) tile[k] = LoadAs<Real>(at(i, std::min(j + k, n_columns - 1)));
      Transpose(tile);
      for (Index k = 0; k < N; ++k) Store(out + (i + k) * pitch + j, tile[k]);
    }
  }
  for (; i < n_rows; ++i) {
    for (Index j = 0; j < n_columns; ++j) out[i * pitch + j] = *at(i, j);
  }
}

// Handles the last vector of a row, of which only `count` lanes exist in `out`.
template <class Real>
PCANET_NOINLINE void StoreOrAddPartial(Vec<Real> sums, Index count, bool accumulate, Real* out) {
  for (Index j = 0; j < count; ++j) out[j] = accumulate ? out[j] + sums[j] : sums[j];
}

// Stores the first min(count, lanes) values of `sums` in `out`, or adds them to it.
template <class Real>
PCANET_INLINE inline void StoreOrAdd(Vec<Real> sums, Index count, bool accumulate, Real* out) {
  if (count < kLanes<Real>) return StoreOrAddPartial(sums, count, accumulate, out);
  Store(out, accumulate ? Load(out) + sums : sums);
}

// Writes a (height, width) product to `out`, whose rows are `pitch` values apart.
template <class Real>
void WriteProduct(const TileProduct<Real, StridedOffsets, StridedOffsets>& product, Index height,
                  Index width, bool accumulate, Real* out, Index pitch) {
  product.ComputeTiles(height, width, false, [=](Index i, Index j, Vec<Real> sums) PCANET_INLINE {
    StoreOrAdd(sums, width - j, accumulate, out + i * pitch + j);
  });
}

// Computes output rows [top, top + count) and columns [begin, end). One strip of `right` at a time
// stays in the L1 cache for all of these rows.
template <class Value, class Real>
void MultiplyBlock(MatrixView<Value> left, MatrixView<Real> right, Index top, Index count,
                   Index begin, Index end, bool accumulate, Real* out) {
  constexpr Index kStripWidth = kTilePositions * kLanes<Real>;
  Buffer<Real> block, strip(kBlockDepth * kStripWidth);
  const Index pitch =
      (left.is_column_major ? RoundUp(count, 32) : kBlockDepth) + 16;  // avoids cache set conflicts
  block.AllocateUninitialized(pitch * (left.is_column_major ? kBlockDepth : count));
  for (Index start = 0; start < left.n_columns; start += kBlockDepth, accumulate = true) {
    const Index depth = std::min(kBlockDepth, left.n_columns - start);
    TileProduct<Real, StridedOffsets, StridedOffsets> product = {block.data(), pitch, {1},
                                                                 nullptr,      {},    depth};
    if (left.is_column_major) {
      CopyBlock(left.Transpose(), start, top, depth, count, block.data(), pitch);
      std::swap(product.left_pitch, product.left_offset.step);
    } else {
      CopyBlock(left, top, start, count, depth, block.data(), pitch);
    }
    for (Index first = begin; first < end; first += kStripWidth) {
      const Index width = std::min(kStripWidth, end - first);
      const Index read_end = (start + depth - 1) * right.n_columns + first + kStripWidth;
      product.right = right.at(start, first), product.right_offset = {right.n_columns};
      if (right.is_column_major || count >= kMinRowsToPack ||
          read_end > right.n_rows * right.n_columns) {
        CopyBlock(right, start, first, depth, width, strip.data(), kStripWidth);
        product.right = strip.data(), product.right_offset = {kStripWidth};
      }
      WriteProduct(product, count, width, accumulate, out + top * right.n_columns + first,
                   right.n_columns);
    }
  }
}

struct SparseTerm {
  float factor;
  uint32_t right_row;  // the row of `right` that it multiplies
};

SparseTerm* ListNonzeroTerms(MatrixView<float> left, Index row, SparseTerm* end) {
  const float* value = left.at(row, 0);
  const Index step = left.is_column_major ? left.n_rows : 1;
#pragma GCC unroll 4
  for (Index k = 0; k < left.n_columns; ++k, value += step) {
    const float factor = *value;
    *end = {factor, uint32_t(k)};
    end += std::bit_cast<uint32_t>(factor) != 0;
  }
  return end;
}

void SumTerms(const SparseTerm* term, const SparseTerm* end, const float* strip, Index width,
              bool accumulate, float* out) {
  constexpr Index N = kFloatLanes;
  FloatVec sums[kSparseVectors] = {};
  for (; term < end; ++term) {
    const float* row = strip + term->right_row * kSparseStrip;
#pragma GCC unroll 8
    for (Index v = 0; v < kSparseVectors; ++v) {
      sums[v] = Fma(Broadcast(term->factor), Load(row + v * N), sums[v]);
    }
  }
#pragma GCC unroll 8
  for (Index v = 0; v < kSparseVectors; ++v)
    StoreOrAdd(sums[v], width - v * N, accumulate, out + v * N);
}

// For each of `n_parts`, calls body(part, begin, end) on `n_ranges` column ranges of whole strips.
// Neighboring strips share cache lines of the output, so one thread takes a whole range.
void ForEachColumnRange(Index n_parts, Index n_columns, Index strip, Index n_ranges, int n_threads,
                        FunctionRef<void(Index, Index, Index)> body) {
  const Index n_strips = CeilDiv(n_columns, strip);
  n_ranges = std::min(n_ranges, n_strips);
  const auto get_boundary = [=](Index range) {
    return std::min(n_columns, range * n_strips / n_ranges * strip);
  };
  ParallelFor(n_parts * n_ranges, n_threads, [&](Index task, int) {
    body(task / n_ranges, get_boundary(task % n_ranges), get_boundary(task % n_ranges + 1));
  });
}

}  // namespace

template <class Value, class Real>
void MultiplyMatrices(MatrixView<Value> left, MatrixView<Real> right, bool accumulate, Real* out,
                      int n_threads) {
  if (left.n_rows == 0) return;
  const double n_vectors = double(CeilDiv(right.n_columns, kLanes<Real>));
  n_threads = LimitThreadCount(double(left.n_rows * left.n_columns) * n_vectors, n_threads);
  // The threads divide the columns, unless those are too few to amortize copying the rows in each
  // thread.
  const bool split_rows = left.n_rows > 4 * right.n_columns;
  const Index min_parts = CeilDiv(left.n_rows, kMaxBlockRows);
  const Index step = CeilDiv(left.n_rows, RoundUp(min_parts, split_rows ? n_threads : 1));
  ForEachColumnRange(CeilDiv(left.n_rows, step), right.n_columns, kTilePositions * kLanes<Real>,
                     split_rows ? 1 : n_threads, n_threads,
                     [&](Index part, Index begin, Index end) {
                       const Index top = part * step, count = std::min(step, left.n_rows - top);
                       MultiplyBlock(left, right, top, count, begin, end, accumulate, out);
                     });
}

template void MultiplyMatrices(MatrixView<float>, MatrixView<float>, bool, float*, int);
template void MultiplyMatrices(MatrixView<float>, MatrixView<double>, bool, double*, int);
template void MultiplyMatrices(MatrixView<double>, MatrixView<double>, bool, double*, int);

void MultiplySparseLeft(MatrixView<float> left, MatrixView<float> right, bool accumulate,
                        float* out, int n_threads) {
  Buffer<SparseTerm> terms;
  std::vector<SparseTerm*> starts = {terms.AllocateUninitialized(left.n_rows * left.n_columns)};
  for (Index i = 0; i < left.n_rows; ++i)
    starts.push_back(ListNonzeroTerms(left, i, starts.back()));

  // One strip of `right` stays in cache for all rows.
  const auto multiply_strips = [&](Index, Index begin, Index end) {
    const Buffer<float> strip(right.n_rows * kSparseStrip);
    for (Index first = begin; first < end; first += kSparseStrip) {
      const Index width = std::min(kSparseStrip, end - first);
      CopyBlock(right, 0, first, right.n_rows, width, strip.data(), kSparseStrip);
      for (Index i = 0; i < left.n_rows; ++i) {
        if (accumulate && starts[i] == starts[i + 1]) continue;
        SumTerms(starts[i], starts[i + 1], strip.data(), width, accumulate,
                 out + i * right.n_columns + first);
      }
    }
  };
  const Index n_vectors = CeilDiv(right.n_columns, kSparseStrip) * kSparseVectors;
  const double cycles = double((starts.back() - starts.front() + right.n_rows) * n_vectors);
  n_threads = LimitThreadCount(cycles, n_threads);
  ForEachColumnRange(1, right.n_columns, kSparseStrip, n_threads, n_threads, multiply_strips);
}

}  // namespace pcanet
