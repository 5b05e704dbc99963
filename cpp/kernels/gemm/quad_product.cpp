#include "quad_product.hpp"

#include <algorithm>

#include "kernels/simd/bytes.hpp"
#include "kernels/simd/isa.hpp"

namespace pcanet {
namespace {

// The sums, the operands and two temporaries fit in the registers.
constexpr int kQuadTileRows = kRegisterCount / 4, kQuadTileVectors = kRegisterCount == 32 ? 3 : 2;

template <bool kUsesDotProduct, int kRows, int kVectors>
PCANET_NOINLINE void ComputeQuadTile(const QuadProduct& product, Index row, Index column,
                                     int32_t* out, Index out_pitch) {
  const uint32_t *weights = product.weights + row, *activations = product.activations + column;
  IntVec sums[kRows][kVectors] = {};
  for (Index k = 0; k < product.depth; ++k, weights += product.weight_pitch) {
    QuadVec operands[kVectors];
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v)
      operands[v] = Load(activations + product.offsets[k] + v * kFloatLanes);
#pragma GCC unroll 8
    for (int i = 0; i < kRows; ++i) {
      const QuadVec weight = Broadcast(weights[i]);
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v)
        sums[i][v] = AddQuadProducts<kUsesDotProduct>(sums[i][v], operands[v], weight);
    }
  }
  out += row * out_pitch + column;
#pragma GCC unroll 8
  for (int i = 0; i < kRows; ++i) {
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) Store(out + i * out_pitch + v * kFloatLanes, sums[i][v]);
  }
}

template <bool kUsesDotProduct, int kRows, int kVectors = kQuadTileVectors>
void ComputeQuadRows(const QuadProduct& product, Index row, Index column, Index end, int32_t* out,
                     Index out_pitch) {
  for (; column + (kVectors - 1) * kFloatLanes < end; column += kVectors * kFloatLanes)
    ComputeQuadTile<kUsesDotProduct, kRows, kVectors>(product, row, column, out, out_pitch);
  if constexpr (kVectors > 1)
    ComputeQuadRows<kUsesDotProduct, kRows, kVectors - 1>(product, row, column, end, out,
                                                          out_pitch);
}

template <bool kUsesDotProduct>
void ComputeQuadProduct(const QuadProduct& product, Index n_rows, Index n_columns, bool lower_only,
                        int32_t* out, Index out_pitch) {
  Index row = 0;
  for (; row + kQuadTileRows <= n_rows; row += kQuadTileRows) {
    const Index end = lower_only ? row + kQuadTileRows : n_columns;
    ComputeQuadRows<kUsesDotProduct, kQuadTileRows>(product, row, 0, end, out, out_pitch);
  }
  if (row < n_rows) ComputeQuadRows<kUsesDotProduct, 4>(product, row, 0, n_columns, out, out_pitch);
}

}  // namespace

void QuadProduct::Compute(Index n_rows, Index n_columns, bool lower_only, int32_t* out,
                          Index out_pitch) const {
  static const bool has_dot_product = HasQuadDotProduct();
  if (has_dot_product && extensions_allowed) {
    ComputeQuadProduct<true>(*this, n_rows, n_columns, lower_only, out, out_pitch);
  } else {
    ComputeQuadProduct<false>(*this, n_rows, n_columns, lower_only, out, out_pitch);
  }
}

}  // namespace pcanet
