// Histograms of all blocks of a map, counting each pixel once however much the blocks overlap.
//
// The left and right edges of the blocks divide the map into vertical strips. Each strip has a
// table of cumulative counts from the top row down. The histogram of a block is the sum of its
// strips' tables at its bottom edge minus that sum at its top edge. The unsigned counts may wrap
// around, which leaves the difference correct.
#pragma once

#include <algorithm>
#include <vector>

#include "blocks.hpp"
#include "kernels/base/buffer.hpp"
#include "kernels/simd/simd.hpp"

namespace pcanet {

template <class Count>
class DenseCounter {
 public:
  DenseCounter(const BlockGrid& grid, Index n_bins)
      : grid_(grid), n_bins_(n_bins), pitch_(RoundUp(n_bins, kLanes<Count>)) {
    AssignTables();
    // A block row is open from its top edge to its bottom edge. Find the maximum number open at
    // once.
    for (Index row = 0, oldest = 0; row < grid.count().height; ++row) {
      while (grid.tops[oldest] + grid.block.height <= grid.tops[row]) ++oldest;
      max_open_rows_ = std::max(max_open_rows_, row - oldest + 1);
    }
    top_sums_.AllocateUninitialized(max_open_rows_ * grid.count().width * pitch_);
    histograms_.AllocateZeroed(grid.count().width * n_bins);
  }

  // Calls sink(row, histograms) for the block rows in [begin, end), with (block columns, n_bins)
  // counts.
  template <class Code, class Sink>
  void CountBlockRows(const Code* map, Index begin, Index end, Sink sink) {
    tables_.AllocateZeroed(n_tables_ * pitch_);
    Index y = 0;
    for (Index opening = begin, closing = begin; closing < end;) {
      const Index bottom = grid_.tops[closing] + grid_.block.height;
      const bool opens = opening < end && grid_.tops[opening] < bottom;
      const Index edge = opens ? grid_.tops[opening] : bottom;
      if (opening > closing) AddRows(map + y * grid_.map.width, edge - y);
      y = edge;
      Count* top_sums =
          &top_sums_[(opens ? opening : closing) % max_open_rows_ * grid_.count().width * pitch_];
      if (opens) {
        SaveTopSums(top_sums);
        ++opening;
      } else {
        sink(closing++, SubtractTopSums(top_sums));
      }
    }
  }

 private:
  // Consecutive increments of one counter would stall, so a wide strip gets up to four tables.
  void AssignTables() {
    std::vector<Index> edges = grid_.lefts;
    for (Index left : grid_.lefts) edges.push_back(left + grid_.block.width);
    std::ranges::sort(edges);
    edges.erase(std::unique(edges.begin(), edges.end()), edges.end());
    table_of_column_.resize(edges.back());
    std::vector<Index> first_table(edges.back() + 1);
    for (size_t strip = 0; strip + 1 < edges.size(); ++strip) {
      const Index width = edges[strip + 1] - edges[strip];
      const Index n_copies =
          std::clamp<Index>(std::min(width / 4, width * grid_.block.height / n_bins_), 1, 4);
      for (Index i = 0; i < width; ++i)
        table_of_column_[edges[strip] + i] = (n_tables_ + i % n_copies) * pitch_;
      n_tables_ += n_copies;
      first_table[edges[strip + 1]] = n_tables_;
    }
    for (Index left : grid_.lefts) {
      spans_.push_back(
          {first_table[left] * pitch_, first_table[left + grid_.block.width] * pitch_});
    }
  }

  template <class Code>
  PCANET_NOINLINE void AddRows(const Code* row, Index n_rows) {
    Count* tables = tables_.data();
    const Index* table_of_column = table_of_column_.data();
    const Index width = std::ssize(table_of_column_), pitch = grid_.map.width;
    for (; n_rows > 0; --n_rows, row += pitch) {
#pragma GCC unroll 4
      for (Index x = grid_.lefts[0]; x < width; ++x) ++tables[table_of_column[x] + row[x]];
    }
  }

  // Stores the current sum of each block's tables in the (block columns, pitch_) array `top_sums`.
  PCANET_NOINLINE void SaveTopSums(Count* top_sums) const {
    const Index pitch = pitch_;
    SumStrips([=](Index block, Index bin, Index, Vec<Count> sum)
                  PCANET_INLINE { Store(top_sums + block * pitch + bin, sum); });
  }

  // Returns the (block columns, n_bins) histograms: the current sums minus `top_sums`.
  PCANET_NOINLINE const Count* SubtractTopSums(const Count* top_sums) const {
    const Index pitch = pitch_, n_bins = n_bins_;
    Count* out = histograms_.data();
    SumStrips([=](Index block, Index bin, Index n_valid, Vec<Count> sum) PCANET_INLINE {
      StoreUpTo(out + block * n_bins + bin, Vec<Count>(sum - Load(top_sums + block * pitch + bin)),
                n_valid);
    });
    return out;
  }

  // Calls use(block, first bin, number of valid lanes, sums) with the sum of each block's tables,
  // computed with a sliding window.
  template <class Use>
  void SumStrips(Use use) const {
    n_bins_ % (4 * kLanes<Count>) == 0 ? SumStripVectors<4>(use) : SumStripVectors<1>(use);
  }

  template <int kVectors, class Use>
  void SumStripVectors(Use use) const {
    constexpr Index kStep = kLanes<Count>;
    const Index pitch = pitch_, n_blocks = std::ssize(spans_);
    const Span* spans = spans_.data();
    for (Index bin = 0; bin < pitch; bin += kVectors * kStep) {
      const Count* tables = tables_.data() + bin;
      Vec<Count> sums[kVectors] = {};
      for (Index block = 0, added = 0, removed = 0; block < n_blocks; ++block) {
        const Span span = spans[block];
        for (; added < span.end; added += pitch) {
#pragma GCC unroll 4
          for (int v = 0; v < kVectors; ++v) sums[v] += Load(tables + added + v * kStep);
        }
        for (; removed < span.begin; removed += pitch) {
#pragma GCC unroll 4
          for (int v = 0; v < kVectors; ++v) sums[v] -= Load(tables + removed + v * kStep);
        }
#pragma GCC unroll 4
        for (int v = 0; v < kVectors; ++v)
          use(block, bin + v * kStep, kVectors > 1 ? kStep : n_bins_ - bin, sums[v]);
      }
    }
  }

  struct Span {
    Index begin, end;  // offsets of a block's tables
  };
  const BlockGrid& grid_;
  const Index n_bins_, pitch_;
  Index n_tables_ = 0, max_open_rows_ = 0;
  std::vector<Index> table_of_column_;
  std::vector<Span> spans_;
  Buffer<Count> tables_, top_sums_, histograms_;
};

}  // namespace pcanet
