// The packed format stores a nonzero count in 2 bytes, where CSR takes 8: (column - previous
// column) * kPackedCountLimit + count. With at most 256 bins and no empty histogram, the column
// difference fits in 9 bits.
#pragma once

#include "kernels/base/index.hpp"

namespace pcanet {

inline constexpr int kPackedCountBits = 7;
inline constexpr Index kPackedCountLimit = 1 << kPackedCountBits, kMaxPackedBins = 256;

inline uint16_t PackEntry(uint32_t distance, uint32_t count) {
  return uint16_t(distance * kPackedCountLimit + count);
}

}  // namespace pcanet
