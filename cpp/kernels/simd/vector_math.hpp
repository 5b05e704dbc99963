// Exponentials, logarithms and powers of vectors, accurate to the precision of the lane type.
#pragma once

#include <limits>
#include <numbers>

#include "simd.hpp"

namespace pcanet {

template <class V>
struct FloatBits {
  using T = Lane<V>;
  using Bits = decltype(V{} < V{});
  static constexpr int kMantissaBits = std::numeric_limits<T>::digits - 1;
  static constexpr int kBias = std::numeric_limits<T>::max_exponent - 1;

  // Returns floor(log2 |x|) for a normal number x.
  static Bits GetExponent(V x) { return (Bits(Abs(x)) >> kMantissaBits) - kBias; }
  // Returns 2^n, or 0 for n = -kBias.
  static V MakePowerOfTwo(Bits n) { return V((n + kBias) << kMantissaBits); }
};

// Computes 2^x = 2^n e^(r ln 2), |r| <= 1/2, by a Taylor series. Underflow gives 0; NaN propagates.
template <class V>
V Exp2(V x) {
  using Traits = FloatBits<V>;
  using T = Lane<V>;
  constexpr T kRoundingConstant = T(int64_t{3} << (Traits::kMantissaBits - 1));
  x = Min(V{} + Traits::kBias, Max(V{} - Traits::kBias, x));
  const V shifted = x + kRoundingConstant;  // the low mantissa bits now hold n
  const V r = (x - (shifted - kRoundingConstant)) * std::numbers::ln2_v<T>;
  V series = V{} + 1;
#pragma GCC unroll 16
  for (int k = sizeof(T) == 4 ? 7 : 13; k > 0; --k)
    series = Fma(series, r * (T(1) / T(k)), V{} + 1);
  return series * Traits::MakePowerOfTwo(typename Traits::Bits(shifted) -
                                         typename Traits::Bits(V{} + kRoundingConstant));
}

template <class V>
V Exp(V x) {
  return Exp2(x * std::numbers::log2e_v<Lane<V>>);
}

template <class V>
V Sigmoid(V x) {
  return 1 / (1 + Exp(-x));
}

// Computes log2 x = n + 2 atanh((m - 1) / (m + 1)) / ln 2, where x = 2^n m. `x` must be positive,
// normal and below the highest binade.
template <class V>
V Log2(V x) {
  using Traits = FloatBits<V>;
  using T = Lane<V>;
  const auto n = Traits::GetExponent(x * std::numbers::sqrt2_v<T>);
  const V m = x * Traits::MakePowerOfTwo(-n), z = (m - 1) / (m + 1);
  V series = {};
#pragma GCC unroll 16
  for (int k = sizeof(T) == 4 ? 9 : 21; k > 0; k -= 2)
    series = Fma(series, z * z, V{} + T(1) / T(k));
  return Fma(series * z, V{} + 2 * std::numbers::log2e_v<T>, __builtin_convertvector(n, V));
}

// Computes x^p for x >= 0. Returns 0 if `x` is 0 or denormal.
template <class V>
V Power(V x, Lane<V> p) {
  return x < std::numeric_limits<Lane<V>>::min() ? V{} : Exp2(Log2(x) * p);
}

// Returns the maximum of `a` and `b`, or NaN if either is NaN.
template <class V>
PCANET_INLINE inline V MaxOrNan(V a, V b) {
  return b != b ? b : Max(b, a);
}

// Powers of two that scale `magnitude` to about 1 (`down`) and back (`up`) without rounding, so
// that squares neither overflow nor underflow.
template <class V>
struct PowerOfTwoScale {
  explicit PowerOfTwoScale(V magnitude) {
    using Traits = FloatBits<V>;
    constexpr Lane<V> kMinNormal = std::numeric_limits<Lane<V>>::min();
    const auto n = Traits::GetExponent(Min(Max(magnitude, V{} + kMinNormal), V{} + 1 / kMinNormal));
    down = Traits::MakePowerOfTwo(-n);
    up = Traits::MakePowerOfTwo(n);
  }
  V down, up;
};

}  // namespace pcanet
