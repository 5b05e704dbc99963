// Dense block histograms: (n, h, w) codes -> (n, block rows, block columns, n_bins) counts.
#pragma once

#include "blocks.hpp"

namespace pcanet {

// Throws std::invalid_argument if a code is not below n_bins.
template <class Code>
void BlockHistogram(const Code* codes, Index n_maps, const BlockGrid& grid, Index n_bins,
                    int32_t* counts, int n_threads);

}  // namespace pcanet
