// The index type and integer rounding. Nothing here depends on the instruction set.
#pragma once

#include <cstddef>
#include <cstdint>

// Forces inlining of a function or lambda whose operands must stay in registers.
#define PCANET_INLINE __attribute__((always_inline))

// Keeps a function out of its callers, so that it is compiled once and has all registers to itself.
#define PCANET_NOINLINE __attribute__((noinline))

namespace pcanet {

using Index = std::ptrdiff_t;

constexpr Index CeilDiv(Index value, Index divisor) { return (value + divisor - 1) / divisor; }
constexpr Index RoundUp(Index value, Index step) { return CeilDiv(value, step) * step; }

}  // namespace pcanet
