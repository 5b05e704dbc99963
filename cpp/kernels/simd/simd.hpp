// Portable SIMD vectors, built on the vector extensions of GCC and Clang.
#pragma once

// The bindings are compiled once and linked with the kernels of every instruction set, so a header
// that they include must not depend on the vector width.
#ifdef PCANET_BINDINGS
#error "simd.hpp depends on the instruction set; include it only from the kernels' own sources"
#endif

#include <array>
#include <bit>
#include <cmath>
#include <concepts>
#include <cstring>
#include <type_traits>
#include <utility>

#if defined(__SSE2__)
#include <immintrin.h>
#endif

#include "kernels/base/index.hpp"

namespace pcanet {

#if defined(__AVX512F__)
inline constexpr int kVectorBytes = 64, kRegisterCount = 32;
#elif defined(__AVX2__)
inline constexpr int kVectorBytes = 32, kRegisterCount = 16;
#elif defined(__aarch64__)
inline constexpr int kVectorBytes = 16, kRegisterCount = 32;
#else
inline constexpr int kVectorBytes = 16, kRegisterCount = 16;
#endif

template <class T>
inline constexpr Index kLanes = kVectorBytes / sizeof(T);

template <class T, Index N>
struct VectorOf {
  typedef T type __attribute__((vector_size(N * sizeof(T))));
  typedef T unaligned __attribute__((vector_size(N * sizeof(T)), aligned(alignof(T))));
};

template <class T, Index N = kLanes<T>>
using Vec = typename VectorOf<T, N>::type;

using FloatVec = Vec<float>;
inline constexpr Index kFloatLanes = kLanes<float>;

template <class V>
using Lane = std::remove_cvref_t<decltype(std::declval<V>()[0])>;

template <class T, Index N = kLanes<T>>
PCANET_INLINE inline Vec<T, N> Load(const T* source) {
  return *reinterpret_cast<const typename VectorOf<T, N>::unaligned*>(source);
}

// Loads uint8 or uint16 values as a vector of int32. GCC 12 would widen them in several steps.
template <class T>
PCANET_INLINE inline Vec<int32_t> LoadWidened(const T* source) {
  [[maybe_unused]] const auto narrow = Load<T, kLanes<int32_t>>(source);
#if defined(__AVX512F__)
  if constexpr (sizeof(T) == 1)
    return Vec<int32_t>(_mm512_maskz_cvtepu8_epi32(0xFFFF, __m128i(narrow)));
  else
    return Vec<int32_t>(_mm512_maskz_cvtepu16_epi32(0xFFFF, __m256i(narrow)));
#elif defined(__AVX2__)
  if constexpr (sizeof(T) == 1)
    return Vec<int32_t>(_mm256_cvtepu8_epi32(_mm_loadu_si64(source)));
  else
    return Vec<int32_t>(_mm256_cvtepu16_epi32(__m128i(narrow)));
#else
  return __builtin_convertvector(narrow, Vec<int32_t>);
#endif
}

// Loads values of any arithmetic type and converts them to a vector of Real.
template <class Real, class T>
PCANET_INLINE inline Vec<Real> LoadAs(const T* source) {
  if constexpr (std::is_integral_v<T> && sizeof(Real) == 4) {
    return __builtin_convertvector(LoadWidened(source), Vec<Real>);
  } else {
    using UnalignedVector =
        // This vector type may be wider than a register, so no function can return it.
        typename VectorOf<T, kLanes<Real>>::unaligned;
    return __builtin_convertvector(*reinterpret_cast<const UnalignedVector*>(source), Vec<Real>);
  }
}

template <class T, class V>
PCANET_INLINE inline void Store(T* target, V value) {
  *reinterpret_cast<typename VectorOf<T, sizeof(V) / sizeof(T)>::unaligned*>(target) = value;
}

// Stores the first min(count, lanes) values, without modifying the memory after them.
template <class T>
PCANET_INLINE inline void StoreUpTo(T* target, Vec<T> value, Index count) {
  if (count >= kLanes<T>) return Store(target, value);
#if defined(__AVX512F__)
  _mm512_mask_storeu_epi8(target, (uint64_t{1} << (count * sizeof(T))) - 1, __m512i(value));
#else
  T lanes[kLanes<T>];
  Store(lanes, value);
  std::memcpy(target, lanes, count * sizeof(T));
#endif
}

template <class T, Index N = kLanes<T>>
PCANET_INLINE inline Vec<T, N> Broadcast(T value) {
  return value -
         Vec<T, N>{};  // unlike value + 0, this preserves -0, so it compiles to no arithmetic
}

// Returns (first, first + 1, ..., first + N - 1).
template <class T, Index N = kLanes<T>>
PCANET_INLINE inline Vec<T, N> Iota(T first = 0) {
  return []<size_t... I>(std::index_sequence<I...>) {
    return Vec<T, N>{T(I)...};
  }(std::make_index_sequence<N>()) +
         first;
}

// Returns a * b + c, fused if the instruction set has FMA. The build disables automatic
// contraction, so a kernel rounds identically wherever it is inlined.
template <std::floating_point T>
PCANET_INLINE inline T Fma(T a, T b, T c) {
#if defined(__FMA__) || defined(__aarch64__)
  return std::fma(a, b, c);
#else
  return a * b + c;
#endif
}

template <class V>
PCANET_INLINE inline V Fma(V a, V b, V c) {
#if defined(__FMA__)
  constexpr bool kIsFloat32 = sizeof(Lane<V>) == 4;
  if constexpr (sizeof(V) == 64 && kIsFloat32) return _mm512_fmadd_ps(a, b, c);
  if constexpr (sizeof(V) == 64 && !kIsFloat32) return _mm512_fmadd_pd(a, b, c);
  if constexpr (sizeof(V) == 32 && kIsFloat32) return _mm256_fmadd_ps(a, b, c);
  if constexpr (sizeof(V) == 32 && !kIsFloat32) return _mm256_fmadd_pd(a, b, c);
  if constexpr (sizeof(V) == 16 && kIsFloat32) return _mm_fmadd_ps(a, b, c);
  if constexpr (sizeof(V) == 16 && !kIsFloat32) return _mm_fmadd_pd(a, b, c);
#endif
#if defined(__FMA__) || defined(__aarch64__)
  for (size_t i = 0; i < sizeof(V) / sizeof(Lane<V>); ++i) c[i] = Fma(a[i], b[i], c[i]);
  return c;
#else
  return a * b + c;
#endif
}

template <class V>
PCANET_INLINE inline V Sqrt(V value) {
#if defined(__SSE2__)  // the generic loop can cause a store-forwarding stall
  constexpr bool kIsFloat32 = sizeof(Lane<V>) == 4;
  if constexpr (sizeof(V) == 64 && kIsFloat32) return _mm512_maskz_sqrt_ps(0xFFFF, value);
  if constexpr (sizeof(V) == 64 && !kIsFloat32) return _mm512_maskz_sqrt_pd(0xFF, value);
  if constexpr (sizeof(V) == 32 && kIsFloat32) return _mm256_sqrt_ps(value);
  if constexpr (sizeof(V) == 32 && !kIsFloat32) return _mm256_sqrt_pd(value);
  if constexpr (sizeof(V) == 16 && kIsFloat32) return _mm_sqrt_ps(value);
  if constexpr (sizeof(V) == 16 && !kIsFloat32) return _mm_sqrt_pd(value);
#endif
  constexpr size_t kCount = sizeof(V) / sizeof(Lane<V>);
  auto lanes = std::bit_cast<std::array<Lane<V>, kCount>>(value);
#pragma GCC unroll 1
  for (size_t i = 0; i < kCount; ++i) lanes[i] = std::sqrt(lanes[i]);
  return std::bit_cast<V>(lanes);
}

template <class V>
PCANET_INLINE inline V Max(V a, V b) {
  return a > b ? a : b;
}

template <class V>
PCANET_INLINE inline V Min(V a, V b) {
  return a < b ? a : b;
}

template <class V>
PCANET_INLINE inline V Abs(V value) {
  using Bits = decltype(value < value);
  return V(Bits(value) & ~Bits(-V{}));
}

// Returns the sum of all lanes, added pairwise.
template <class V>
PCANET_INLINE inline Lane<V> SumLanes(V value) {
  constexpr Index kHalf = sizeof(V) / sizeof(Lane<V>) / 2;
  if constexpr (kHalf == 0) {
    return value[0];
  } else {
    return [&]<size_t... I>(std::index_sequence<I...>) PCANET_INLINE {
      return SumLanes(__builtin_shufflevector(value, value, I...) +
                      __builtin_shufflevector(value, value, (I + kHalf)...));
    }(std::make_index_sequence<kHalf>());
  }
}

// Returns lanes kFirst, kFirst + 2, ... of the concatenation of `low` and `high`.
template <int kFirst, class V>
PCANET_INLINE inline V DeinterleaveLanes(V low, V high) {
  return [&]<size_t... I>(std::index_sequence<I...>) PCANET_INLINE {
    return __builtin_shufflevector(low, high, (2 * I + kFirst)...);
  }(std::make_index_sequence<sizeof(V) / sizeof(Lane<V>)>());
}

// Transposes an N x N matrix held in N vectors. Each round swaps the off-diagonal blocks of every 2
// kStep x 2 kStep submatrix, so most shuffles stay within 128-bit lanes, where they are fast.
template <size_t kStep = 1, class V, size_t N>
PCANET_INLINE inline void Transpose(std::array<V, N>& rows) {
  if constexpr (kStep < N) {
#pragma GCC unroll 16
    for (size_t i = 0; i < N; ++i) {
      if (i & kStep) continue;
      const V a = rows[i], b = rows[i + kStep];
      [&]<size_t... J>(std::index_sequence<J...>) PCANET_INLINE {
        rows[i] = __builtin_shufflevector(a, b, (J & kStep ? N + J - kStep : J)...);
        rows[i + kStep] = __builtin_shufflevector(a, b, (J & kStep ? N + J : J + kStep)...);
      }(std::make_index_sequence<N>());
    }
    Transpose<2 * kStep>(rows);
  }
}

// Returns whether any lane of the comparison result `mask` is true.
template <class Mask>
PCANET_INLINE inline bool AnyLane(Mask mask) {
#if defined(__AVX512F__)
  if constexpr (sizeof(Mask) == 64) return _mm512_test_epi32_mask(__m512i(mask), __m512i(mask));
#endif
#if defined(__AVX2__)
  if constexpr (sizeof(Mask) == 32) return _mm256_movemask_epi8(__m256i(mask));
#endif
  return SumLanes(mask) != 0;
}

// During the lifetime of this object, its thread flushes denormal numbers to 0. Vanishing gradients
// would otherwise cost about 100 cycles per operation on x86.
class FlushDenormals {
#if defined(__SSE2__)
 public:
  FlushDenormals() { _mm_setcsr(saved_csr_ | 0x8040); }
  ~FlushDenormals() { _mm_setcsr(saved_csr_); }

 private:
  const unsigned saved_csr_ = _mm_getcsr();
#endif
};

}  // namespace pcanet
