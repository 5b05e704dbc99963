// The scatter matrix of all patches (the sum of their outer products), computed without extracting
// them.
//
// The entry for pixels (c1, i1, j1) and (c2, i2, j2) of a patch is a sum of the lagged products
//
//   x[c1][y][x + j1 - j2] x[c2][y + i2 - i1][x]
//
// over a window of positions (y, x) that starts at (i1, j2). All entries with the same lags share
// the products and differ only in their windows, which takes about k^2 / 4 times fewer operations.
#pragma once

#include "network.hpp"

namespace pcanet {

// Adds the scatter matrix of the patches of the network's output maps to the square matrix
// `scatter`. Each map is shifted by a constant to avoid cancellation, so the result S is valid only
// after removing the mean of each channel of each patch (H S H).
void AddPatchScatter(const HashNetwork& network, const ImageBatch& images, Size patch,
                     double* scatter, int n_threads);

}  // namespace pcanet
