// The scaled sum of a few float arrays, which is the inner loop of mean pooling.
#pragma once

#include "simd.hpp"

namespace pcanet {

// Sets out = factor * (get_row(0) + ... + get_row(count - 1)) for rows of `length` values, rounded
// up to whole vectors.
template <class GetRow>
PCANET_INLINE inline void SumRows(Index count, GetRow get_row, Index length, float factor,
                                  float* out) {
  if (count == 4) {  // the default window size, unrolled
    const float *a = get_row(0), *b = get_row(1), *c = get_row(2), *d = get_row(3);
    for (Index k = 0; k < length; k += kFloatLanes) {
      Store(out + k, ((Load(a + k) + Load(b + k)) + (Load(c + k) + Load(d + k))) * factor);
    }
    return;
  }
  for (Index k = 0; k < length; k += kFloatLanes) {
    FloatVec sum = Load(get_row(0) + k);
    for (Index i = 1; i < count; ++i) sum += Load(get_row(i) + k);
    Store(out + k, sum * factor);
  }
}

}  // namespace pcanet
