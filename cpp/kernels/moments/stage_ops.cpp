#include "stage_ops.hpp"

#include "kernels/simd/simd.hpp"

namespace pcanet {

void PaddedWindow::Reset(Region valid_region, Region outputs, Size patch, Index pixel_pitch) {
  outputs.bottom = outputs.top + RoundUp(outputs.height(), kWinogradTile);
  outputs.right = outputs.left + RoundUp(outputs.width(), kWinogradTile);
  valid = valid_region;
  padded = outputs.PadForPatch(patch);
  const Index row_pitch = padded.width() * pixel_pitch;
  pixels = {memory.ReserveZeroed(padded.height() * row_pitch), row_pitch, pixel_pitch};
}

void PaddedWindow::PadEdges() {
  for (Index y = valid.top; y < valid.bottom; ++y) {
    for (Index x = padded.left; x < valid.left; ++x) {
      std::copy_n(at(y, valid.left), pixels.pixel_pitch, at(y, x));
    }
    for (Index x = valid.right; x < padded.right; ++x) {
      std::copy_n(at(y, valid.right - 1), pixels.pixel_pitch, at(y, x));
    }
  }
  for (Index y = padded.top; y < padded.bottom; ++y) {
    const Index nearest = std::clamp(y, valid.top, valid.bottom - 1);
    if (y != nearest) std::copy_n(at(nearest, padded.left), pixels.row_pitch, at(y, padded.left));
  }
}

void NormalizeAndRectify(const MomentStage& stage, float contrast_floor, const float* responses,
                         Index count, float* out, Index out_pitch, Buffer<float>& scratch) {
  const Index n_filters = stage.n_filters(), step = stage.bank.pitch(), pitch = stage.pitch();
  const float* biases = stage.biases.data();
  float* gains = scratch.ReserveZeroed(RoundUp(count, kFloatLanes));
  for (Index x = 0; x < count; ++x) {
    FloatVec squares = {};
    for (Index f = 0; f < step; f += kFloatLanes) {
      const FloatVec r = Load(responses + x * step + f) + Load(biases + f);
      squares = Fma(r, r, squares);
    }
    gains[x] = SumLanes(squares);
  }
  for (Index x = 0; x < count; x += kFloatLanes) {
    const FloatVec energy = Load(gains + x) * (1 / float(n_filters)) + contrast_floor;
    Store(gains + x, 1 / Sqrt(Sqrt(energy)));
  }
  // A store may overrun its range; a later store overwrites the excess.
  for (Index x = 0; x < count; ++x, responses += step, out += out_pitch) {
    Store(out + pitch - kFloatLanes, FloatVec{});
    for (Index sign_index = 0; sign_index < 2; ++sign_index) {
      const float gain = sign_index == 0 ? gains[x] : -gains[x];
      for (Index f = 0; f < step; f += kFloatLanes) {
        Store(out + sign_index * n_filters + f,
              Max((Load(responses + f) + Load(biases + f)) * gain, FloatVec{}));
      }
    }
    out[2 * n_filters] = kConstantEntry;
  }
}

}  // namespace pcanet
