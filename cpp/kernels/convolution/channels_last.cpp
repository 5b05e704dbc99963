#include "channels_last.hpp"

#include "kernels/gemm/tile_product.hpp"

namespace pcanet {
namespace {

constexpr Index kInputTile = kWinogradTile + 2, kWinogradTerms = kInputTile * kInputTile;
constexpr Index kTilesPerBatch = 16;
constexpr Index kMinWinogradChannels = 12;  // with fewer channels, the direct method is faster

constexpr double kFilterTransform[kInputTile][3] = {{1. / 4, 0, 0},
                                                    {-1. / 6, -1. / 6, -1. / 6},
                                                    {-1. / 6, 1. / 6, -1. / 6},
                                                    {1. / 24, 1. / 12, 1. / 6},
                                                    {1. / 24, -1. / 12, 1. / 6},
                                                    {0, 0, 1}};

PCANET_INLINE inline FloatVec AddScaled(FloatVec sum, float factor, FloatVec value) {
  return Fma(Broadcast(factor), value, sum);
}

// Computes B^T d for six vectors that are `step` values apart.
PCANET_INLINE inline void ApplyInputTransform(const float* d, Index step, float* out,
                                              Index out_step) {
  const FloatVec d0 = Load(d), d1 = Load(d + step), d2 = Load(d + 2 * step),
                 d3 = Load(d + 3 * step), d4 = Load(d + 4 * step), d5 = Load(d + 5 * step);
  const FloatVec even = AddScaled(d4, -4, d2), odd = AddScaled(d3, -4, d1);
  Store(out, AddScaled(AddScaled(d4, -5, d2), 4, d0));
  Store(out + out_step, even + odd);
  Store(out + 2 * out_step, even - odd);
  Store(out + 3 * out_step, AddScaled(d4 - d2, 2, d3 - d1));
  Store(out + 4 * out_step, AddScaled(d4 - d2, -2, d3 - d1));
  Store(out + 5 * out_step, AddScaled(AddScaled(d5, -5, d3), 4, d1));
}

// Computes A^T m for six vectors that are `step` values apart.
PCANET_INLINE inline void ApplyOutputTransform(const float* m, Index step, float* out,
                                               Index out_step) {
  const FloatVec m1 = Load(m + step), m2 = Load(m + 2 * step), m3 = Load(m + 3 * step),
                 m4 = Load(m + 4 * step);
  Store(out, Load(m) + (m1 + m2) + (m3 + m4));
  Store(out + out_step, AddScaled(m1 - m2, 2, m3 - m4));
  Store(out + 2 * out_step, AddScaled(m1 + m2, 4, m3 + m4));
  Store(out + 3 * out_step, AddScaled(m1 - m2, 8, m3 - m4) + Load(m + 5 * step));
}

void TransformInputTile(ChannelsLastView<const float> patch, Index channels, float* terms,
                        Index term_pitch) {
  alignas(kVectorBytes) float intermediate[kInputTile][kInputTile][kFloatLanes];
  for (Index c = 0; c < channels; c += kFloatLanes) {
    for (Index x = 0; x < kInputTile; ++x) {
      ApplyInputTransform(patch.at(0, x) + c, patch.row_pitch, intermediate[0][x],
                          kInputTile * kFloatLanes);
    }
    for (Index y = 0; y < kInputTile; ++y) {
      ApplyInputTransform(intermediate[y][0], kFloatLanes, terms + y * kInputTile * term_pitch + c,
                          term_pitch);
    }
  }
}

void TransformOutputTile(const float* terms, Index term_pitch, Index n_filters,
                         ChannelsLastView<float> tile) {
  alignas(kVectorBytes) float intermediate[kWinogradTile][kInputTile][kFloatLanes];
  for (Index f = 0; f < n_filters; f += kFloatLanes) {
    for (Index x = 0; x < kInputTile; ++x) {
      ApplyOutputTransform(terms + x * term_pitch + f, kInputTile * term_pitch, intermediate[0][x],
                           kInputTile * kFloatLanes);
    }
    for (Index y = 0; y < kWinogradTile; ++y) {
      ApplyOutputTransform(intermediate[y][0], kFloatLanes, tile.at(y, 0) + f, tile.pixel_pitch);
    }
  }
}

// Pads `size` to an odd number of cache lines, so that the terms of a tile map to different cache
// sets.
Index ComputeTermPitch(Index size) { return RoundUp(size, 32) + 16; }

}  // namespace

ChannelsLastBank::ChannelsLastBank(const double* filters, TensorShape shape)
    : shape_(shape),
      pitch_(RoundUp(shape.count, kFloatLanes)),
      use_winograd_(shape.size == Size{3, 3} && shape.channels >= kMinWinogradChannels) {
  const Index area = shape.size.area(), n_terms = use_winograd_ ? kWinogradTerms : area;
  weights_.AllocateZeroed(n_terms * shape.channels * pitch());
  for (Index f = 0; f < shape.count; ++f) {
    for (Index c = 0; c < shape.channels; ++c) {
      const double* g = filters + (f * shape.channels + c) * area;
      for (Index term = 0; term < n_terms; ++term) {
        double weight = use_winograd_ ? 0 : g[term];
        for (Index tap = 0; use_winograd_ && tap < area; ++tap) {
          weight += kFilterTransform[term / kInputTile][tap / 3] * g[tap] *
                    kFilterTransform[term % kInputTile][tap % 3];
        }
        weights_[(term * shape.channels + c) * pitch() + f] = float(weight);
      }
    }
  }
}

void ChannelsLastBank::Correlate(ChannelsLastView<const float> input, Size size,
                                 ChannelsLastView<float> out, Buffer<float>& scratch) const {
  use_winograd_ ? CorrelateWinograd(input, size, out, scratch)
                : CorrelateDirectly(input, size, out);
}

void ChannelsLastBank::CorrelateDirectly(ChannelsLastView<const float> input, Size size,
                                         ChannelsLastView<float> out) const {
  const std::vector<Index> taps =
      MakeWindowOffsets(shape_.size.height, input.row_pitch, shape_.size.width, input.pixel_pitch,
                        shape_.channels, 1);
  for (Index y = 0; y < size.height; ++y) {
    const TileProduct<float, ListedOffsets, StridedOffsets> product = {
        input.at(y, 0),  input.pixel_pitch, {taps.data()},
        weights_.data(), {pitch()},         std::ssize(taps)};
    product.ComputeTiles(size.width, shape_.count, false,
                         RowMajorStore<float>{out.at(y, 0), out.pixel_pitch});
  }
}

void ChannelsLastBank::CorrelateWinograd(ChannelsLastView<const float> input, Size size,
                                         ChannelsLastView<float> out,
                                         Buffer<float>& scratch) const {
  const Index tiles_per_row = CeilDiv(size.width, kWinogradTile),
              n_tiles = tiles_per_row * CeilDiv(size.height, kWinogradTile);
  const Index channels = shape_.channels, padded_channels = RoundUp(channels, kFloatLanes);
  const Index input_pitch = ComputeTermPitch(kTilesPerBatch * padded_channels);
  const Index output_pitch = ComputeTermPitch(kTilesPerBatch * pitch());
  float* terms = scratch.AllocateUninitialized(kWinogradTerms * (input_pitch + output_pitch));
  float* sums = terms + kWinogradTerms * input_pitch;
  for (Index first = 0; first < n_tiles; first += kTilesPerBatch) {
    const Index count = std::min(kTilesPerBatch, n_tiles - first);
    const auto get_tile = [=]<class T>(ChannelsLastView<T> map, Index i) {
      map.data = map.at((first + i) / tiles_per_row * kWinogradTile,
                        (first + i) % tiles_per_row * kWinogradTile);
      return map;
    };
    for (Index i = 0; i < count; ++i) {
      TransformInputTile(get_tile(input, i), channels, terms + i * padded_channels, input_pitch);
    }
    for (Index term = 0; term < kWinogradTerms; ++term) {
      const float* weights = &weights_[term * channels * pitch()];
      const TileProduct<float, StridedOffsets, StridedOffsets> product = {
          terms + term * input_pitch, padded_channels, {1}, weights, {pitch()}, channels};
      product.ComputeTiles(count, shape_.count, false,
                           RowMajorStore<float>{sums + term * output_pitch, pitch()});
    }
    for (Index i = 0; i < count; ++i) {
      TransformOutputTile(sums + i * pitch(), output_pitch, shape_.count, get_tile(out, i));
    }
  }
}

}  // namespace pcanet
