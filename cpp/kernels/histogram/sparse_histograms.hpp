// The nonzero histogram counts of a code map in column order, per block or per pyramid cell.
#pragma once

#include <memory>
#include <vector>

#include "blocks.hpp"
#include "kernels/base/buffer.hpp"

namespace pcanet {

struct HistogramLayout {
  BlockGrid grid;
  Index n_bins;
  // The blocks of each pyramid cell, whose features are their per-bin maxima. Empty without a
  // pyramid.
  std::vector<Region> cells;

  bool has_pyramid() const { return !cells.empty(); }
  Index columns_per_map() const {
    return (has_pyramid() ? std::ssize(cells) : grid.count().area()) * n_bins;
  }
  // Returns an upper bound on the nonzeros of `block_rows` block rows, or of the whole pyramid.
  Index GetMaxNonzeros(Index block_rows) const;
};

struct Nonzeros {
  Buffer<uint32_t> indices, counts;  // column indices are relative to the first block or cell
  Index size = 0;
};

template <class Code>
class SparseHistograms {
 public:
  // Selects the fastest method for `layout`.
  static std::unique_ptr<SparseHistograms> Create(const HistogramLayout& layout);
  virtual ~SparseHistograms() = default;

  // Counts the block rows in [begin, end). With a pyramid, the range must cover all rows.
  void CountBlockRows(const Code* map, Index begin, Index end, Nonzeros& out) {
    const Index max_nonzeros = layout_.GetMaxNonzeros(end - begin);
    out.indices.AllocateUninitialized(max_nonzeros);
    out.counts.AllocateUninitialized(max_nonzeros);
    out.size = 0;
    layout_.has_pyramid() ? AppendCells(map, out) : AppendBlocks(map, begin, end, out);
  }

 protected:
  explicit SparseHistograms(const HistogramLayout& layout) : layout_(layout) {}
  virtual void AppendBlocks(const Code* map, Index begin, Index end, Nonzeros& out) = 0;
  virtual void AppendCells(const Code* map, Nonzeros& out) = 0;

  const HistogramLayout& layout_;
};

}  // namespace pcanet
