#include "block_histogram.hpp"

#include <stdexcept>
#include <string>

#include "dense_counter.hpp"
#include "kernels/base/parallel.hpp"

namespace pcanet {
namespace {

template <class Code>
void CheckCodes(const Code* codes, Index count, Index n_bins) {
  Code max_code = 0;
  for (Index i = 0; i < count; ++i) max_code = std::max(max_code, codes[i]);
  if (max_code >= n_bins) {
    throw std::invalid_argument("codes must be below n_bins=" + std::to_string(n_bins) +
                                ", but the maximum code is " + std::to_string(max_code) +
                                "; increase n_bins");
  }
}

}  // namespace

template <class Code>
void BlockHistogram(const Code* codes, Index n_maps, const BlockGrid& grid, Index n_bins,
                    int32_t* counts, int n_threads) {
  if (n_maps == 0) return;
  if (n_bins <= std::numeric_limits<Code>::max())
    CheckCodes(codes, n_maps * grid.map.area(), n_bins);
  const Index n_rows = grid.count().height, row_size = grid.count().width * n_bins;
  const Index band_height = GetBlockRowsPerTask(grid, n_maps, n_threads),
              n_bands = CeilDiv(n_rows, band_height);
  const Index cycles = 2 * grid.map.area() / n_bands + band_height * row_size / 4;
  DispatchCountType(grid.block, [&]<class Count>(Count) {
    PerThread<DenseCounter<Count>> counters(n_threads, grid, n_bins);
    ParallelRanges(n_maps * n_bands, cycles, n_threads, [&](Index begin, Index end, int thread) {
      for (Index i = begin; i < end; ++i) {
        const Index map = i / n_bands, first = i % n_bands * band_height;
        counters[thread].CountBlockRows(
            codes + map * grid.map.area(), first, std::min(first + band_height, n_rows),
            [&](Index row, const Count* histograms) {
              std::copy_n(histograms, row_size, counts + (map * n_rows + row) * row_size);
            });
      }
    });
  });
}

template void BlockHistogram(const uint8_t*, Index, const BlockGrid&, Index, int32_t*, int);
template void BlockHistogram(const uint16_t*, Index, const BlockGrid&, Index, int32_t*, int);

}  // namespace pcanet
