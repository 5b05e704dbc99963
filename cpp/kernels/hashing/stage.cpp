#include "stage.hpp"

#include <numeric>

namespace pcanet {
namespace {

constexpr Index kPlanesPerChannel = 3;

}  // namespace

void RemoveMean(double* filter, Size patch) {
  const double mean = std::accumulate(filter, filter + patch.area(), 0.0) / double(patch.area());
  for (Index t = 0; t < patch.area(); ++t) filter[t] -= mean;
}

void SumByParts(double* filter, Size patch) {
  RemoveMean(filter, patch);
  for (Index t = patch.width; t < patch.area(); ++t) filter[t] += filter[t - patch.width];
  double* last_row = filter + patch.area() - patch.width;
  std::partial_sum(last_row, last_row + patch.width, last_row);
}

FilterBank::FilterBank(const double* filters, TensorShape shape) : shape(shape) {
  const Size patch = shape.size;
  const Index length = shape.channels * patch.area();
  std::vector<double> summed(filters, filters + shape.count * length);
  for (size_t i = 0; i < summed.size(); i += patch.area()) SumByParts(&summed[i], patch);

  using enum DifferenceTaps::Plane;
  for (Index tap = 0; tap < length; ++tap) {
    const Index c = tap / patch.area(), i = tap % patch.area() / patch.width, j = tap % patch.width;
    // Adds a tap whose weight is `own_factor` times this row of g plus `below_factor` times the
    // next row.
    const auto add_tap = [&](DifferenceTaps& taps, Index plane, Index row, double own_factor,
                             double below_factor) {
      taps.sites.push_back({c, plane, row, j});
      for (Index l = 0; l < shape.count; ++l) {
        const double* g = &summed[l * length + tap];
        taps.weights.push_back(
            float(own_factor * g[0] + (below_factor == 0 ? 0 : below_factor * g[patch.width])));
      }
    };
    const Index plane = i + 1 < patch.height ? kDown : kRight;
    if (plane == kRight && j + 1 == patch.width) continue;  // the filter's sum, which is 0
    if (i >= (patch.height - 1) / 2 * 2) {                  // an unpaired row
      add_tap(upper, plane, i, 1, 0);
      add_tap(lower, plane, i + 1, 1, 0);
    } else if (i % 2 == 0) {
      add_tap(shared, kDown, i + 1, 1, 1);
      add_tap(upper, kSecondDifference, i, 1, 0);
      add_tap(lower, kSecondDifference, i + 1, 0, -1);
    }
  }
}

void Stage::LoadInput(const MapView& maps, Region region) {
  const Region window = region.PadForPatch(bank_.shape.size);
  const Index length = region.width() * maps.interleave;
  const Index input_pitch = RoundUp(window.width() * maps.interleave, kFloatLanes);
  const Index plane_size =
      RoundUp(region.height(), 2) * input_pitch + (bank_.shape.size.height - 1) * input_pitch;
  if (input_pitch != grid_.input_pitch || plane_size != plane_size_ ||
      maps.interleave != interleave_) {
    for (std::vector<Index>& offsets : offsets_) offsets.clear();
  }
  grid_ = {region.height(), length, input_pitch, RoundUp(length, kFloatLanes)};
  plane_size_ = plane_size;
  interleave_ = maps.interleave;
  if (maps.type == PixelType::kFloat64) {
    LoadDifferences(maps, window, padded_double_);  // subtracts before rounding to float
  } else {
    LoadDifferences(maps, window, padded_);
  }
}

template <class Real>
void Stage::LoadDifferences(const MapView& maps, Region window, Buffer<Real>& padded) {
  const Index pitch = grid_.input_pitch, size = plane_size_, step = interleave_;
  Real* x = padded.ReserveZeroed(size + 2 * pitch);
  float* planes = differences_.ReserveZeroed(maps.channels * kPlanesPerChannel * size);
  for (Index c = 0; c < maps.channels; ++c, planes += kPlanesPerChannel * size) {
    maps.ReadPaddedChannel(c, window, padding_, x, pitch);
    constexpr Index N = kLanes<Real>;
    const auto store = [=](Index plane, Index i, Vec<Real> values) PCANET_INLINE {
      Store(planes + plane * size + i, __builtin_convertvector(values, Vec<float, N>));
    };
    for (Index i = 0; i < size; i += N) {
      const Vec<Real> center = Load(x + i), below = Load(x + i + pitch);
      store(DifferenceTaps::kDown, i, center - below);
      store(DifferenceTaps::kRight, i, center - Load(x + i + step));
      store(DifferenceTaps::kSecondDifference, i,
            (center - below) - (below - Load(x + i + 2 * pitch)));
    }
  }
}

Taps<float> Stage::ResolveTaps(const DifferenceTaps& taps, std::vector<Index>& offsets) const {
  if (offsets.empty()) {
    offsets.reserve(taps.sites.size());
    for (const DifferenceTaps::Site& site : taps.sites) {
      offsets.push_back((site.channel * kPlanesPerChannel + site.plane) * plane_size_ +
                        site.row * grid_.input_pitch + site.column * interleave_);
    }
  }
  return {offsets.data(), taps.weights.data(), std::ssize(offsets), bank_.shape.count};
}

// Calls use(first filter, offset of the row, positions, tile) for filters [begin, end).
template <class Use>
void Stage::CorrelateRowPairs(Index begin, Index end, Use use) {
  const Taps<float> shared = ResolveTaps(bank_.shared, offsets_[0]);
  const Taps<float> row_taps[2] = {ResolveTaps(bank_.upper, offsets_[1]),
                                   ResolveTaps(bank_.lower, offsets_[2])};
  const Index row_pitch = pitch();
  const OutputGrid row_pairs = {CeilDiv(grid_.height, 2), grid_.width, 2 * grid_.input_pitch,
                                2 * row_pitch};
  const float* input = differences_.data();

  ForEachFilterGroup(begin, end, [&]<int kFilters>(Index first) PCANET_NOINLINE {
    ForEachTile(input, row_pairs, [&, use](const TilePositions<float>& positions) PCANET_INLINE {
      RegisterTile<float, kFilters> shared_sums;
      shared_sums.Correlate(positions.inputs, shared, first);
#pragma GCC unroll 1
      for (int row = 0; row < 2; ++row) {
        RegisterTile<float, kFilters> tile;
        tile.ForEach([&](int p, int f) PCANET_INLINE { tile.sums[p][f] = shared_sums.sums[p][f]; });
        tile.Correlate(positions.inputs, row_taps[row], first);
        use(first, row * row_pitch, positions, tile);
      }
    });
  });
}

const float* Stage::ComputeResponses(Index begin, Index end) {
  const Index plane = plane_pitch();
  float* out = responses_.AllocateUninitialized((end - begin) * plane);
  CorrelateRowPairs(
      begin, end,
      [=](Index first, Index row, const auto& positions, const auto& tile) PCANET_INLINE {
        tile.ForEach([&](int p, int f) PCANET_INLINE {
          Store(out + (first + f - begin) * plane + row + positions.outputs[p], tile.sums[p][f]);
        });
      });
  return out;
}

const int32_t* Stage::ComputeCodes() {
  int32_t* codes = codes_.AllocateUninitialized(plane_pitch());
  CorrelateRowPairs(0, bank_.shape.count,
                    [=]<int kFilters>(Index first, Index row, const auto& positions,
                                      const RegisterTile<float, kFilters>& tile) PCANET_INLINE {
                      Vec<int32_t> bits[kTilePositions] = {};
                      tile.ForEach([&](int p, int f) PCANET_INLINE {
                        bits[p] = bits[p] + bits[p] - (tile.sums[p][f] > 0);  // a true lane is -1
                      });
                      // All loads come before the stores, because a position may repeat.
                      for (int p = 0; p < kTilePositions && first > 0; ++p) {
                        bits[p] |= Load(codes + row + positions.outputs[p]) << kFilters;
                      }
                      for (int p = 0; p < kTilePositions; ++p)
                        Store(codes + row + positions.outputs[p], bits[p]);
                    });
  return codes;
}

}  // namespace pcanet
