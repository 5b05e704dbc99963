// Two vectors that are processed in lockstep, so that their chains of dependent instructions
// overlap. The operators act on each lane, as those of a single vector do.
#pragma once

#include "simd.hpp"

namespace pcanet {

template <class V>
struct VectorPair {
  V low, high;

  PCANET_INLINE VectorPair() = default;
  PCANET_INLINE VectorPair(V low, V high) : low(low), high(high) {}
  PCANET_INLINE VectorPair(Lane<V> value) : low(Broadcast(value)), high(low) {}
  // GCC 12 compiles the implicit copy operations to narrow moves through the stack.
  PCANET_INLINE VectorPair(const VectorPair& x) : low(x.low), high(x.high) {}
  PCANET_INLINE void operator=(const VectorPair& x) { low = x.low, high = x.high; }

  using Pair = const VectorPair&;
  PCANET_INLINE friend VectorPair operator-(Pair x) { return {-x.low, -x.high}; }
  PCANET_INLINE friend VectorPair operator+(Pair x, Pair y) {
    return {x.low + y.low, x.high + y.high};
  }
  PCANET_INLINE friend VectorPair operator-(Pair x, Pair y) {
    return {x.low - y.low, x.high - y.high};
  }
  PCANET_INLINE friend VectorPair operator*(Pair x, Pair y) {
    return {x.low * y.low, x.high * y.high};
  }
  PCANET_INLINE friend VectorPair operator/(Pair x, Pair y) {
    return {x.low / y.low, x.high / y.high};
  }
  PCANET_INLINE friend VectorPair Abs(Pair x) { return {Abs(x.low), Abs(x.high)}; }
  PCANET_INLINE friend VectorPair Sqrt(Pair x) { return {Sqrt(x.low), Sqrt(x.high)}; }
  PCANET_INLINE friend VectorPair Max(Pair x, Pair y) {
    return {Max(x.low, y.low), Max(x.high, y.high)};
  }
  PCANET_INLINE friend VectorPair Min(Pair x, Pair y) {
    return {Min(x.low, y.low), Min(x.high, y.high)};
  }
  PCANET_INLINE friend VectorPair Fma(Pair x, Pair y, Pair z) {
    return {Fma(x.low, y.low, z.low), Fma(x.high, y.high, z.high)};
  }

  // A mask is a pair whose lanes have all bits set or none.
  using Bits = decltype(V{} < V{});
  PCANET_INLINE friend VectorPair operator>(Pair x, Pair y) {
    return {V(x.low > y.low), V(x.high > y.high)};
  }
  PCANET_INLINE friend VectorPair operator&(Pair x, Pair y) {
    return {V(Bits(x.low) & Bits(y.low)), V(Bits(x.high) & Bits(y.high))};
  }
  PCANET_INLINE friend VectorPair operator^(Pair x, Pair y) {
    return {V(Bits(x.low) ^ Bits(y.low)), V(Bits(x.high) ^ Bits(y.high))};
  }
  PCANET_INLINE friend bool AnyLane(Pair mask) { return AnyLane(Bits(mask.low) | Bits(mask.high)); }
  // Returns `if_negative` in the lanes where `x` is less than 0, and `otherwise` in the others.
  PCANET_INLINE friend VectorPair SelectBySign(Pair x, Pair if_negative, Pair otherwise) {
    return {x.low < 0 ? if_negative.low : otherwise.low,
            x.high < 0 ? if_negative.high : otherwise.high};
  }
};

}  // namespace pcanet
