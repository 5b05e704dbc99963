#include "quantized_ops.hpp"

#include "kernels/gemm/quad_product.hpp"
#include "kernels/simd/bytes.hpp"

namespace pcanet {
namespace {

constexpr Index kBlockVectors = kBlockPixels / kFloatLanes;
constexpr Index kQuadsPerChunk = 6144;  // 24 kB, which fits the L1 cache
constexpr uint32_t kEvenBytes = 0x00FF00FF;

// Sums rows[i][x] over i < n_rows, for x < width. `even` receives bytes 0 and 2 of each quad and
// `odd` bytes 1 and 3, as 16-bit fields.
PCANET_INLINE inline void SumQuadRows(const uint32_t* plane, const Index* rows, Index n_rows,
                                      Index width, uint32_t* even, uint32_t* odd) {
  for (Index x = 0; x < width; x += kFloatLanes) {
    QuadVec even_sums = {}, odd_sums = {};
    for (Index i = 0; i < n_rows; i += 2) {
      QuadVec pair = Load(plane + rows[i] + x);  // two 7-bit values add without a carry
      if (i + 1 < n_rows) pair += Load(plane + rows[i + 1] + x);
      even_sums += pair & kEvenBytes;
      odd_sums += QuadVec(Vec<uint16_t>(pair) >> 8);
    }
    Store(even + x, even_sums);
    Store(odd + x, odd_sums);
  }
}

// Returns the sums of `window` consecutive values that start at row[0], row[2], ...
PCANET_INLINE inline QuadVec SumAtStrideTwo(const uint32_t* row, Index window) {
  QuadVec low = {}, high = {};
  for (Index j = 0; j < window; ++j) {
    low += Load(row + j);
    high += Load(row + j + kFloatLanes);
  }
  return DeinterleaveLanes<0>(low, high);
}

// The window is a template parameter where it is the common kSide x kSide, and 0 otherwise.
template <Index kSide>
void PoolRows(const QuadPlanes& input, Size any_window, Region part, int shift, QuadPlanes& out,
              Buffer<uint32_t>& scratch) {
  const Size window = kSide ? Size{kSide, kSide} : any_window;
  const Region region = input.region;
  const Index width = region.width(), n_planes = input.n_planes, margin = kMaxPoolingWindow / 2;
  const Index pitch = RoundUp(width + 2 * margin, kFloatLanes) + 2 * kFloatLanes;
  uint32_t* sums = scratch.ReserveZeroed((2 * n_planes + 1) * pitch) + kFloatLanes;
  const Index first_column = 2 * part.left - (window.width - 1) / 2 - region.left;
  const uint32_t half = 0x00010001u << (shift - 1);
  for (Index y = part.top; y < part.bottom; ++y) {
    Index rows[kMaxPoolingWindow];
    for (Index i = 0; i < window.height; ++i) {
      const Index row = 2 * y + i - (window.height - 1) / 2;
      rows[i] = input.GetOffset(std::clamp(row, region.top, region.bottom - 1), region.left);
    }
    // Each step covers all planes before the next, so that no load waits for a recent store.
    for (Index p = 0; p < n_planes; ++p) {
      uint32_t* even = sums + 2 * p * pitch;
      SumQuadRows(input.GetPlane(p), rows, window.height, width, even, even + pitch);
    }
    for (uint32_t* row = sums; row < sums + 2 * n_planes * pitch; row += pitch) {
      Store(row - margin, Broadcast<uint32_t, margin>(row[0]));
      Store(row + width, Broadcast<uint32_t, margin>(row[width - 1]));
    }
    for (Index p = 0; p < n_planes; ++p) {
      const uint32_t* even = sums + 2 * p * pitch + first_column;
      uint32_t* pooled = out.GetPlane(p) + out.GetOffset(y, part.left);
      for (Index x = 0, count = part.width(); x < count; x += kFloatLanes) {
        const QuadVec low = (SumAtStrideTwo(even + 2 * x, window.width) + half) >> shift;
        const QuadVec high = (SumAtStrideTwo(even + pitch + 2 * x, window.width) + half) >> shift;
        Store(pooled + x, (low & kEvenBytes) | (high & kEvenBytes) << 8);
      }
    }
  }
}

}  // namespace

void QuadPlanes::Reset(Region new_region, Index new_row_pitch, Index new_n_planes) {
  region = new_region;
  row_pitch = new_row_pitch;
  n_planes = new_n_planes;
  // An odd number of cache lines spreads the planes over the cache sets.
  plane_pitch = RoundUp(region.height() * row_pitch + kBlockPixels, 32) + 16;
  memory.ReserveZeroed(n_planes * plane_pitch);
}

void QuadPlanes::PadEdges(Region valid) {
  for (Index p = 0; p < n_planes; ++p) {
    uint32_t* plane = GetPlane(p);
    for (Index x = region.left; x < region.right; x = x + 1 == valid.left ? valid.right : x + 1) {
      const Index shift = std::clamp(x, valid.left, valid.right - 1) - x;
      uint32_t* pixel = plane + GetOffset(valid.top, x);
      for (Index y = valid.top; y < valid.bottom; ++y, pixel += row_pitch) *pixel = pixel[shift];
    }
    for (Index y = region.top; y < region.bottom; ++y) {
      const Index nearest = std::clamp(y, valid.top, valid.bottom - 1);
      if (y == nearest) continue;
      std::copy_n(plane + GetOffset(nearest, region.left), row_pitch,
                  plane + GetOffset(y, region.left));
    }
  }
}

void DequantizeBlock(const QuantizedLayer& layer, const int32_t* sums, float* outputs) {
  for (Index f = 0; f < layer.pitch; ++f, sums += kBlockPixels, outputs += kBlockPixels) {
    const FloatVec scale = Broadcast(layer.scales[f]), bias = Broadcast(layer.biases[f]);
    for (Index x = 0; x < kBlockPixels; x += kFloatLanes)
      Store(outputs + x, Fma(__builtin_convertvector(Load(sums + x), FloatVec), scale, bias));
  }
}

void RequantizeBlock(const QuantizedLayer& layer, const int32_t* sums, float input_scale,
                     QuadPlanes& out, Index offset) {
  for (Index f = 0; f < layer.pitch; f += 4) {
    uint32_t* quads = out.GetPlane(f / 4) + offset;
    FloatVec scales[4], biases[4];
#pragma GCC unroll 4
    for (Index i = 0; i < 4; ++i) {
      scales[i] = Broadcast(input_scale * layer.scales[f + i]);
      biases[i] = Broadcast(layer.biases[f + i]);
    }
    for (Index x = 0; x < kBlockPixels; x += kFloatLanes) {
      IntVec values[4];
#pragma GCC unroll 4
      for (Index i = 0; i < 4; ++i) {
        const auto sum = __builtin_convertvector(Load(sums + (f + i) * kBlockPixels + x), FloatVec);
        values[i] = RoundToIntegers(Fma(sum, scales[i], biases[i]));
      }
      // The range is symmetric about 64, so that negating an output only mirrors it.
      Store(quads + x, QuadVec(Max(PackQuads(values), Broadcast<int8_t>(1))));
    }
  }
}

void NormalizeAndRectifyBlock(const MomentNetwork& network, const MomentStage& stage,
                              const float* responses, QuadPlanes& out, Index offset) {
  const Index n_filters = stage.n_filters(), n_planes = out.n_planes / 2;
  const float scale = network.quantization->activation_scale;
  FloatVec gains[kBlockVectors] = {};
  for (Index f = 0; f < n_filters; ++f) {
#pragma GCC unroll 6
    for (Index v = 0; v < kBlockVectors; ++v) {
      const FloatVec r = Load(responses + f * kBlockPixels + v * kFloatLanes);
      gains[v] = Fma(r, r, gains[v]);
    }
  }
#pragma GCC unroll 6
  for (FloatVec& gain : gains)
    gain = scale / Sqrt(Sqrt(gain * (1 / float(n_filters)) + network.contrast_floor));
  const auto constant = uint32_t(scale * kConstantEntry) << 8 * (n_filters % 4);
  for (Index p = 0; p < n_planes; ++p, responses += 4 * kBlockPixels) {
    uint32_t *positive = out.GetPlane(p) + offset, *negative = out.GetPlane(n_planes + p) + offset;
    const QuadVec constants = Broadcast(p + 1 == n_planes ? constant : 0);
#pragma GCC unroll 6
    for (Index v = 0; v < kBlockVectors; ++v) {
      const Index x = v * kFloatLanes;
      IntVec values[4];
#pragma GCC unroll 4
      for (Index i = 0; i < 4; ++i)
        values[i] = RoundToIntegers(Load(responses + i * kBlockPixels + x) * gains[v]);
      const Vec<int8_t> bytes = PackQuads(values), positive_part = Max(bytes, Vec<int8_t>{});
      Store(positive + x, QuadVec(positive_part));
      Store(negative + x, QuadVec(positive_part - bytes) | constants);
    }
  }
}

float PoolQuadPlanes(const QuadPlanes& input, Size window, Region part, QuadPlanes& out,
                     Buffer<uint32_t>& scratch) {
  const int shift = std::bit_width(size_t(window.area() - 1));
  const auto pool_rows = window == Size{4, 4} ? PoolRows<4> : PoolRows<0>;
  pool_rows(input, window, part, shift, out, scratch);
  return float(1 << shift) / float(window.area());
}

void QuadMoments::AddOuterProducts(const MomentStage& stage, const QuadPlanes& activations,
                                   std::vector<Index>& offsets, float factor, float* sums) {
  const Index side = stage.side(), pitch = stage.pitch(), n_planes = activations.n_planes;
  const Index zero_offset = activations.plane_pitch - 1;
  for (Index p = 0; p < n_planes; ++p) activations.GetPlane(p)[zero_offset] = 0;
  offsets.resize(RoundUp(std::ssize(offsets), 4), zero_offset);
  const Index n_quads = std::ssize(offsets) / 4, quad_pitch = RoundUp(pitch + 4, 32) + 16;
  const Index n_chunks = CeilDiv(n_quads, std::max<Index>(16, kQuadsPerChunk / pitch));
  if (n_chunks == 0) return;
  const Index chunk_size = CeilDiv(n_quads, n_chunks);
  uint32_t* quads = quads_.AllocateZeroed(chunk_size * quad_pitch);
  int32_t* products = products_.AllocateUninitialized(pitch * pitch);
  quad_offsets_.resize(chunk_size);
  for (Index k = 0; k < chunk_size; ++k) quad_offsets_[k] = k * quad_pitch;

  for (Index first = 0; first < n_quads; first += chunk_size) {
    const Index depth = std::min(chunk_size, n_quads - first);
    for (Index k = 0; k < depth; ++k) {
      const Index* pixels = &offsets[4 * (first + k)];
      const Index a = pixels[0], b = pixels[1], c = pixels[2], d = pixels[3];
      const uint32_t* plane = activations.GetPlane(0);
      // The negative channels overwrite the padding of the positive ones.
      for (const Index first_channel : {Index{0}, stage.n_filters()}) {
        uint32_t* out = quads + k * quad_pitch + first_channel;
        for (Index p = 0; p < n_planes / 2; ++p, plane += zero_offset + 1)
          Store(out + 4 * p,
                TransposeQuads(Vec<uint32_t, 4>{plane[a], plane[b], plane[c], plane[d]}));
      }
    }
    const QuadProduct product = {quads, quad_pitch, quads, quad_offsets_.data(), depth};
    product.Compute(RoundUp(side, 4), side, true, products, pitch);
    for (Index i = 0; i < side; ++i) {
      for (Index j = i * pitch; j <= i * pitch + i; j += kFloatLanes) {
        const auto values = __builtin_convertvector(Load(products + j), FloatVec);
        Store(sums + j, Fma(values, Broadcast(factor), Load(sums + j)));
      }
    }
  }
}

}  // namespace pcanet
