#include "sparse_histograms.hpp"

#include "block_sorter.hpp"
#include "dense_counter.hpp"
#include "kernels/simd/nonzeros.hpp"

namespace pcanet {
namespace {

// Appends the non-zeros of `dense`, whose first value is column `first`.
template <class Count>
PCANET_NOINLINE void AppendNonzeros(const Count* dense, Index size, uint32_t first, Nonzeros& out) {
  out.size += CopyNonzeros(dense, size, first, &out.indices[out.size], &out.counts[out.size]);
}

// Sets each of `maxima` to the maximum of itself and its bin in `n_blocks` histograms, kVectors
// vectors at a time. Unless kVectors is 1, they must divide `n_bins`.
template <int kVectors, class Count>
PCANET_INLINE inline void UpdateMaxima(const Count* histograms, Index n_blocks, Index n_bins,
                                       Count* maxima) {
  constexpr Index N = kLanes<Count>;
  for (Index bin = 0; bin < n_bins; bin += kVectors * N) {
    Vec<Count> block_maxima[kVectors] = {};
    for (Index block = 0; block < n_blocks; ++block) {
      const Count* counts = histograms + block * n_bins + bin;
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v)
        block_maxima[v] = Max(block_maxima[v], Load(counts + v * N));
    }
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) {
      Count* target = maxima + bin + v * N;
      StoreUpTo(target, Max(block_maxima[v], Load(target)), kVectors > 1 ? N : n_bins - bin);
    }
  }
}

// Computes dense histograms and scans them. The cost is proportional to the number of bins.
template <class Code, class Count>
class ScanningHistograms : public SparseHistograms<Code> {
 public:
  explicit ScanningHistograms(const HistogramLayout& layout)
      : SparseHistograms<Code>(layout), counter_(layout.grid, layout.n_bins) {}

 private:
  using SparseHistograms<Code>::layout_;

  void AppendBlocks(const Code* map, Index begin, Index end, Nonzeros& out) override {
    const Index row_size = layout_.grid.count().width * layout_.n_bins;
    counter_.CountBlockRows(map, begin, end, [&](Index row, const Count* histograms) {
      AppendNonzeros(histograms, row_size, uint32_t((row - begin) * row_size), out);
    });
  }

  void AppendCells(const Code* map, Nonzeros& out) override {
    const Index n_bins = layout_.n_bins;
    Count* const maxima = maxima_.AllocateZeroed(layout_.columns_per_map());
    counter_.CountBlockRows(map, 0, layout_.grid.count().height,
                            [&](Index row, const Count* histograms) {
                              Count* cell_maxima = maxima;
                              for (const Region cell : layout_.cells) {
                                if (cell.top <= row && row < cell.bottom) {
                                  const Count* first = histograms + cell.left * n_bins;
                                  n_bins % (4 * kLanes<Count>) == 0
                                      ? UpdateMaxima<4>(first, cell.width(), n_bins, cell_maxima)
                                      : UpdateMaxima<1>(first, cell.width(), n_bins, cell_maxima);
                                }
                                cell_maxima += n_bins;
                              }
                            });
    AppendNonzeros(maxima, layout_.columns_per_map(), 0, out);
  }

  DenseCounter<Count> counter_;
  Buffer<Count> maxima_;
};

// Sorts the codes of each block. The cost depends on the number of pixels, not of bins.
template <class Code>
class SortingHistograms : public SparseHistograms<Code> {
 public:
  explicit SortingHistograms(const HistogramLayout& layout)
      : SparseHistograms<Code>(layout),
        sorter_(layout.grid),
        maxima_(layout.has_pyramid() ? layout.n_bins : 0),
        occurrence_bits_(CeilDiv(layout.n_bins, 64)) {}

 private:
  using SparseHistograms<Code>::layout_;

  void AppendBlocks(const Code* map, Index begin, Index end, Nonzeros& out) override {
    out.size = sorter_.CountCodes(map, {begin, end, 0, layout_.grid.count().width}, layout_.n_bins,
                                  out.indices.data(), out.counts.data());
  }

  void AppendCells(const Code* map, Nonzeros& out) override {
    uint32_t first = 0, *maxima = maxima_.data();
    for (const Region cell : layout_.cells) {
      const Index row_size = std::max<Index>(1, cell.width() * layout_.grid.block.area());
      const Index step = CeilDiv(1 << 14, row_size);  // block rows that fit the cache
      uint32_t *codes = blocks_.indices.AllocateUninitialized(step * row_size),
               *counts = blocks_.counts.AllocateUninitialized(step * row_size);
      for (Index top = cell.top; top < cell.bottom; top += step) {
        const Region band = {top, std::min(top + step, cell.bottom), cell.left, cell.right};
        for (Index i = 0, size = sorter_.CountCodes(map, band, 0, codes, counts); i < size; ++i) {
          maxima[codes[i]] = std::max(maxima[codes[i]], counts[i]);
          occurrence_bits_[codes[i] / 64] |= uint64_t{1} << (codes[i] % 64);
        }
      }
      for (Index word = 0; word < CeilDiv(layout_.n_bins, 64); ++word) {
        for (uint64_t bits = std::exchange(occurrence_bits_[word], 0); bits; bits &= bits - 1) {
          const auto code = uint32_t(word * 64 + std::countr_zero(bits));
          out.indices[out.size] = first + code;
          out.counts[out.size++] = std::exchange(maxima[code], 0);
        }
      }
      first += uint32_t(layout_.n_bins);
    }
  }

  BlockSorter<Code> sorter_;
  Nonzeros blocks_;
  Buffer<uint32_t> maxima_;
  Buffer<uint64_t> occurrence_bits_;  // a bit for each code that occurs in the cell
};

}  // namespace

Index HistogramLayout::GetMaxNonzeros(Index block_rows) const {
  const Index per_block = std::min(n_bins, grid.block.area());
  if (!has_pyramid()) return block_rows * grid.count().width * per_block;
  Index max_nonzeros = 0;
  for (const Region& cell : cells) max_nonzeros += std::min(n_bins, cell.size().area() * per_block);
  return max_nonzeros;
}

template <class Code>
std::unique_ptr<SparseHistograms<Code>> SparseHistograms<Code>::Create(
    const HistogramLayout& layout) {
  constexpr Index kMaxBinsPerPixel = 10;  // the approximate break-even point
  const Index lane_penalty = CeilDiv(8, layout.grid.count().area());  // few blocks leave lanes idle
  if (layout.n_bins > kMaxBinsPerPixel * lane_penalty * layout.grid.block.area()) {
    return std::make_unique<SortingHistograms<Code>>(layout);
  }
  return DispatchCountType(layout.grid.block,
                           [&]<class Count>(Count) -> std::unique_ptr<SparseHistograms> {
                             return std::make_unique<ScanningHistograms<Code, Count>>(layout);
                           });
}

template class SparseHistograms<uint8_t>;
template class SparseHistograms<uint16_t>;

}  // namespace pcanet
