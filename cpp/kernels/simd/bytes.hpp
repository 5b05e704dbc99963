// Vector operations on quads: four bytes in one 32-bit lane.
#pragma once

#include "simd.hpp"

#if defined(__aarch64__)
#include <arm_neon.h>
#if defined(__linux__)
#include <sys/auxv.h>
#endif
#elif defined(__AVX2__)
#include <cpuid.h>
#endif

namespace pcanet {

using IntVec = Vec<int32_t>;
using QuadVec = Vec<uint32_t>;

// Returns whether the CPU has an instruction for the dot product of two quads: AVX-512 VNNI,
// AVX-VNNI or Arm's DotProd, whichever matches the vector width of this build.
inline bool HasQuadDotProduct() {
#if defined(__AVX512F__)
  return __builtin_cpu_supports("avx512vnni");
#elif defined(__AVX2__)
  unsigned eax, ebx, ecx, edx;
  return __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) && eax >= 1 &&
         __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) && (eax >> 4 & 1);
#elif defined(__ARM_FEATURE_DOTPROD)
  return true;
#elif defined(__aarch64__) && defined(__linux__)
  return getauxval(AT_HWCAP) & HWCAP_ASIMDDP;
#else
  return false;
#endif
}

// Adds to each lane of `sums` the dot product of its quads in `activations`, whose bytes are in [0,
// 127], and `weights`, whose bytes are signed. A pair of such products fits in 16 bits, so every
// instruction set gives the exact result. kUsesDotProduct requires HasQuadDotProduct(). It is
// assembly, so that the callers need no target attribute.
template <bool kUsesDotProduct>
PCANET_INLINE inline IntVec AddQuadProducts(IntVec sums, QuadVec activations, QuadVec weights) {
  if constexpr (kUsesDotProduct) {
#if defined(__AVX512F__)
    asm("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(activations), "v"(weights));
    return sums;
#elif defined(__AVX2__)
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums) : "x"(activations), "x"(weights));
    return sums;
#elif defined(__ARM_FEATURE_DOTPROD)
    return IntVec(vdotq_s32(int32x4_t(sums), int8x16_t(activations), int8x16_t(weights)));
#elif defined(__aarch64__)
    asm(".arch armv8.2-a+dotprod\n\tsdot %0.4s, %1.16b, %2.16b"
        : "+w"(sums)
        : "w"(activations), "w"(weights));
    return sums;
#endif
  }
#if defined(__AVX512F__)
  const __m512i pairs = _mm512_maddubs_epi16(__m512i(activations), __m512i(weights));
  return sums + IntVec(_mm512_madd_epi16(pairs, _mm512_set1_epi16(1)));
#elif defined(__AVX2__)
  const __m256i pairs = _mm256_maddubs_epi16(__m256i(activations), __m256i(weights));
  return sums + IntVec(_mm256_madd_epi16(pairs, _mm256_set1_epi16(1)));
#else
  using Shorts = Vec<int16_t>;
  const Shorts even_weights = Shorts(Vec<uint16_t>(weights) << 8) >> 8;
  const auto pairs = QuadVec((Shorts(activations) & 0xFF) * even_weights +
                             (Shorts(activations) >> 8) * (Shorts(weights) >> 8));
  return sums + (IntVec(pairs << 16) >> 16) + (IntVec(pairs) >> 16);
#endif
}

// Rounds to the nearest integers, and ties to even.
PCANET_INLINE inline IntVec RoundToIntegers(FloatVec values) {
#if defined(__AVX512F__)
  return IntVec(_mm512_maskz_cvtps_epi32(0xFFFF, values));
#elif defined(__AVX2__)
  return IntVec(_mm256_cvtps_epi32(values));
#elif defined(__SSE2__)
  return IntVec(_mm_cvtps_epi32(values));
#elif defined(__aarch64__)
  return IntVec(vcvtnq_s32_f32(values));
#else
  IntVec integers;
  for (Index i = 0; i < kFloatLanes; ++i) integers[i] = int32_t(std::lrint(values[i]));
  return integers;
#endif
}

// Transposes each 4 x 4 matrix of 16 consecutive bytes.
template <class V>
PCANET_INLINE inline V TransposeQuads(V quads) {
  const auto bytes = Vec<uint8_t, sizeof(V)>(quads);
  return [&]<size_t... I>(std::index_sequence<I...>) PCANET_INLINE {
    return V(__builtin_shufflevector(bytes, bytes, (I / 16 * 16 + I % 4 * 4 + I % 16 / 4)...));
  }(std::make_index_sequence<sizeof(V)>());
}

// Returns quads whose byte i is values[i], saturated to [-127, 127].
PCANET_INLINE inline Vec<int8_t> PackQuads(const IntVec (&values)[4]) {
  Vec<int8_t> bytes;
#if defined(__AVX512F__)
  bytes = TransposeQuads(
      Vec<int8_t>(_mm512_packs_epi16(_mm512_packs_epi32(__m512i(values[0]), __m512i(values[1])),
                                     _mm512_packs_epi32(__m512i(values[2]), __m512i(values[3])))));
#elif defined(__AVX2__)
  bytes = TransposeQuads(
      Vec<int8_t>(_mm256_packs_epi16(_mm256_packs_epi32(__m256i(values[0]), __m256i(values[1])),
                                     _mm256_packs_epi32(__m256i(values[2]), __m256i(values[3])))));
#else
  QuadVec quads = {};
  for (int i = 0; i < 4; ++i) {
    const IntVec saturated = Min(Max(values[i], Broadcast(-127)), Broadcast(127));
    quads |= (QuadVec(saturated) & 0xFF) << 8 * i;
  }
  bytes = Vec<int8_t>(quads);
#endif
  return Max(bytes, Broadcast<int8_t>(-127));
}

}  // namespace pcanet
