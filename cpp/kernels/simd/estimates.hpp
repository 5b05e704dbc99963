// Low-precision estimates, for iterations that correct their own errors.
#pragma once

#include "simd.hpp"

namespace pcanet {

// Returns 1 / sqrt(x) with a relative error below 7e-4. `x` must be positive and normal.
template <class V>
PCANET_INLINE inline V EstimateInverseSqrt(V x) {
  using T = Lane<V>;
  constexpr bool kIsFloat32 = sizeof(T) == 4;
#if defined(__SSE2__)
  if constexpr (sizeof(V) == 64 && kIsFloat32) return _mm512_maskz_rsqrt14_ps(0xFFFF, x);
  if constexpr (sizeof(V) == 64 && !kIsFloat32) return _mm512_maskz_rsqrt14_pd(0xFF, x);
  if constexpr (sizeof(V) == 32 && kIsFloat32) return _mm256_rsqrt_ps(x);
  if constexpr (sizeof(V) == 16 && kIsFloat32) return _mm_rsqrt_ps(x);
#endif
  // Subtracting half of the bit pattern negates and halves the exponent. The constants of the
  // Newton step that follows minimize the maximum error.
  using Word = std::conditional_t<kIsFloat32, uint32_t, uint64_t>;
  constexpr auto kOffset = Word(kIsFloat32 ? 0x5F200000 : 0x5FE4000000000000);
  const V y = V(kOffset - (Vec<Word, sizeof(V) / sizeof(T)>(x) >> 1));
  return y * Fma(x * y, y * T(-0.703952), Broadcast(T(1.681914)));
}

}  // namespace pcanet
