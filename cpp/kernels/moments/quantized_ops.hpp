// The operations of an int8 stage. Each vector lane holds one pixel.
#pragma once

#include "kernels/simd/simd.hpp"
#include "regions.hpp"

namespace pcanet {

// The number of pixels that pass through a convolution and its element-wise steps at once.
inline constexpr Index kBlockPixels = 6 * kFloatLanes;

// A region of a 7-bit feature map, as planes of quads. A quad holds four channels of one pixel.
// Operations treat the rows of a plane as one sequence, and so also compute unused values between
// them.
struct QuadPlanes {
  Region region;
  Index n_planes, row_pitch, plane_pitch;
  Buffer<uint32_t> memory;

  // Leaves room after each plane for a block that begins at its last pixel.
  void Reset(Region new_region, Index new_row_pitch, Index new_n_planes);
  Index GetOffset(Index y, Index x) const { return (y - region.top) * row_pitch + x - region.left; }
  uint32_t* GetPlane(Index plane) const { return memory.data() + plane * plane_pitch; }
  // Fills the pixels outside `valid` with the nearest pixel inside it.
  void PadEdges(Region valid);
};

// Converts a block of (layer.pitch, kBlockPixels) integer `sums` to the outputs of `layer`.
void DequantizeBlock(const QuantizedLayer& layer, const int32_t* sums, float* outputs);

// Rounds the outputs of `layer`, given its `sums` times `input_scale`, to [1, 127] and stores
// them at `offset`.
void RequantizeBlock(const QuantizedLayer& layer, const int32_t* sums, float input_scale,
                     QuadPlanes& out, Index offset);

// For a block of (stage.n_padded_filters(), kBlockPixels) responses r, computes the gain g = (mean
// r^2 + contrast_floor)^(-1/4). Stores max(g r, 0) in the first half of the planes, and max(-g r,
// 0) and then the constant entry in the second half, all times the activation scale.
void NormalizeAndRectifyBlock(const MomentNetwork& network, const MomentStage& stage,
                              const float* responses, QuadPlanes& out, Index offset);

// Writes `part` of `out`: the sums of `input` over windows at stride 2, divided by a power of 2.
// Returns the factor that turns these into means.
float PoolQuadPlanes(const QuadPlanes& input, Size window, Region part, QuadPlanes& out,
                     Buffer<uint32_t>& scratch);

// Sums the outer products of pixels, and holds the scratch memory for that.
class QuadMoments {
 public:
  // Adds factor * v v^T to the lower triangle `sums` for the pixels at `offsets` in `activations`.
  void AddOuterProducts(const MomentStage& stage, const QuadPlanes& activations,
                        std::vector<Index>& offsets, float factor, float* sums);

 private:
  Buffer<uint32_t> quads_;  // (pixels / 4, channels), each of one channel of four pixels
  Buffer<int32_t> products_;
  std::vector<Index> quad_offsets_;
};

}  // namespace pcanet
