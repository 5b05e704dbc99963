// Extraction of the nonzero entries of dense counts, specialized for each instruction set.
#pragma once

#include <algorithm>

#include "isa.hpp"
#include "simd.hpp"

namespace pcanet {

// Returns a mask whose bit i is set if values[i] != 0, for i in [0, 64).
template <class T>
PCANET_INLINE inline uint64_t GetNonzeroMask(const T* values) {
  uint64_t bits = 0;
#if defined(__AVX512F__)
  for (Index i = 0; i < 64; i += kLanes<T>) {
    const auto v = __m512i(Load(values + i));
    if constexpr (sizeof(T) == 1) bits |= uint64_t{_mm512_test_epi8_mask(v, v)} << i;
    if constexpr (sizeof(T) == 2) bits |= uint64_t{_mm512_test_epi16_mask(v, v)} << i;
    if constexpr (sizeof(T) == 4) bits |= uint64_t{_mm512_test_epi32_mask(v, v)} << i;
  }
#else
  uint8_t flags[64];
  for (Index i = 0; i < 64; ++i) flags[i] = values[i] != 0 ? 0xFF : 0;
#if defined(__AVX2__)
  for (Index i = 0; i < 64; i += 32) {
    bits |= uint64_t{uint32_t(_mm256_movemask_epi8(__m256i(Load(flags + i))))} << i;
  }
#else
  for (Index i = 0; i < 64; i += 8) {
    uint64_t word;
    std::memcpy(&word, flags + i, 8);
    bits |= ((word & 0x8040201008040201) * 0x0101010101010101 >> 56) << i;
  }
#endif
#endif
  return bits;
}

// Appends first + i for each set bit i and returns the new end. Writes up to 16 values past it.
PCANET_INLINE inline uint32_t* AppendSetBits(uint64_t bits, uint32_t first, uint32_t* end) {
#if defined(__AVX512F__)
  const Vec<uint32_t> positions = Iota(first);
  for (uint32_t i = 0; i < 64; i += 16) {
    const auto mask = uint16_t(bits >> i);
    _mm512_storeu_si512(end, _mm512_maskz_compress_epi32(mask, __m512i(positions + i)));
    end += std::popcount(mask);
  }
#else
  struct SetBitTable {
    alignas(32) uint32_t positions[256][8];
    uint8_t counts[256];
  };
  static constexpr SetBitTable kTable = [] {
    SetBitTable table{};
    for (int byte = 0; byte < 256; ++byte) {
      for (uint32_t bit = 0; bit < 8; ++bit) {
        if (byte >> bit & 1) table.positions[byte][table.counts[byte]++] = bit;
      }
    }
    return table;
  }();
  Vec<uint32_t> base = Broadcast(first);
  for (int i = 0; i < 64; i += 8, base += 8) {
    const auto mask = uint8_t(bits >> i);
    for (Index j = 0; j < 8; j += kLanes<uint32_t>) {
      Store(end + j, Load(kTable.positions[mask] + j) + base);
    }
    end += kTable.counts[mask];
  }
#endif
  return end;
}

#if defined(__AVX512F__)
// Implements CopyNonzeros for bytes with vpcompressb, which compresses 64 of them at once.
__attribute__((target("avx512vbmi2"))) inline Index CopyNonzeroBytes(const uint8_t* dense,
                                                                     Index size, uint32_t first,
                                                                     uint32_t* columns,
                                                                     uint32_t* counts) {
  const auto lane_indices = __m512i(Iota<uint8_t>());
  const auto widen_first = [](__m512i bytes) PCANET_INLINE {
    return Vec<uint32_t>(_mm512_maskz_cvtepu8_epi32(0xFFFF, __m128i{bytes[0], bytes[1]}));
  };
  Vec<uint32_t> base = Broadcast(first);
  Index n_nonzeros = 0;
  for (Index i = 0; i < size; i += 64, base += 64) {
    __m512i values = _mm512_loadu_si512(dense + i);
    const uint64_t bits =
        _bzhi_u64(_mm512_test_epi8_mask(values, values), unsigned(std::min<Index>(size - i, 64)));
    __m512i nonzero_lanes = _mm512_mask_compress_epi8(lane_indices, bits, lane_indices);
    values = _mm512_mask_compress_epi8(values, bits, values);
    const Index end = n_nonzeros + std::popcount(bits);
    do {
      Store(columns + n_nonzeros, base + widen_first(nonzero_lanes));
      Store(counts + n_nonzeros, widen_first(values));
      nonzero_lanes = _mm512_maskz_alignr_epi32(0xFFFF, nonzero_lanes, nonzero_lanes, 4);
      values = _mm512_maskz_alignr_epi32(0xFFFF, values, values, 4);
    } while ((n_nonzeros += 16) < end);
    n_nonzeros = end;
  }
  return n_nonzeros;
}
#elif defined(__AVX2__)
// Stores the 16-bit lanes of `values` whose bit in the byte `mask` is set, and returns the new end.
// Writes up to 8 values past it.
PCANET_INLINE inline uint16_t* AppendSelectedLanes(__m128i values, uint32_t mask, uint16_t* end) {
  alignas(16) static constexpr auto kShuffles = [] {
    std::array<std::array<uint8_t, 16>, 256> shuffles{};
    for (int bits = 0; bits < 256; ++bits) {
      for (int byte = 0, size = 0; byte < 16; ++byte) {
        if (bits >> byte / 2 & 1) shuffles[bits][size++] = uint8_t(byte);
      }
    }
    return shuffles;
  }();
  const auto shuffle = __m128i(Load<uint8_t, 16>(kShuffles[mask].data()));
  Store(end, Vec<uint16_t, 8>(_mm_shuffle_epi8(values, shuffle)));
  return end + std::popcount(mask);
}

// Implements CopyNonzeros for bytes. Each step stores a whole vector even for one nonzero, so a
// first pass compresses 256 values to narrow entries, count * 256 + position, and a second pass
// widens them.
inline Index CopyNonzeroBytes(const uint8_t* dense, Index size, uint32_t first, uint32_t* columns,
                              uint32_t* counts) {
  Index n_nonzeros = 0;
  for (Index begin = 0; begin < size; begin += 256) {
    uint16_t entries[256 + 8], *end = entries;
    const Index length = std::min<Index>(size - begin, 256);
    auto positions = Iota<uint8_t, 16>();
#pragma GCC unroll 2
    for (Index i = 0; i < length; i += 16, positions += 16) {
      const auto values = Load<uint8_t, 16>(dense + begin + i);
      const uint32_t bits = _mm_movemask_epi8(__m128i(values == 0)) ^ 0xFFFF;
      end = AppendSelectedLanes(_mm_unpacklo_epi8(__m128i(positions), __m128i(values)), bits & 255,
                                end);
      end = AppendSelectedLanes(_mm_unpackhi_epi8(__m128i(positions), __m128i(values)), bits >> 8,
                                end);
    }
    while (length % 16 != 0 && end > entries && end[-1] % 256 >= length) --end;  // read past `size`
    for (Index i = 0; i < end - entries; i += 8) {
      const auto widened = Vec<uint32_t>(LoadWidened(entries + i));
      Store(columns + n_nonzeros + i, (widened & 255) + (first + uint32_t(begin)));
      Store(counts + n_nonzeros + i, widened >> 8);
    }
    n_nonzeros += end - entries;
  }
  return n_nonzeros;
}
#endif

// For each dense[i] != 0, appends first + i to `columns` and dense[i] to `counts`, and returns
// their number. Reads up to 64 values past the input, and writes up to 16 past the outputs.
template <class Count>
Index CopyNonzeros(const Count* dense, Index size, uint32_t first, uint32_t* columns,
                   uint32_t* __restrict counts) {
#if defined(__AVX512F__)
  if constexpr (sizeof(Count) == 1) {
    if (extensions_allowed && __builtin_cpu_supports("avx512vbmi2"))
      return CopyNonzeroBytes(dense, size, first, columns, counts);
  }
#elif defined(__AVX2__)
  if constexpr (sizeof(Count) == 1) return CopyNonzeroBytes(dense, size, first, columns, counts);
#endif
  uint32_t* end = columns;
  for (Index i = 0; i < size; i += 64) {
    uint64_t bits = GetNonzeroMask(dense + i);
    if (size - i < 64) bits &= (uint64_t{1} << (size - i)) - 1;
    end = AppendSetBits(bits, first + uint32_t(i), end);
  }
#pragma GCC unroll 4
  for (Index i = 0; i < end - columns; ++i) counts[i] = dense[columns[i] - first];
  return end - columns;
}

}  // namespace pcanet
