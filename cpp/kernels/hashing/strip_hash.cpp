#include "strip_hash.hpp"

#include <numeric>

namespace pcanet {
namespace {

using IntVec = Vec<int32_t>;
constexpr Index kStripHeight = 4;
// Only this group size and kTileFilters are instantiated, to limit the compilation time.
constexpr int kSmallFilterGroup = 4;

// The sign of a response is uncertain if its magnitude is below this fraction of the largest nearby
// pixel. The filters are normalized to unit length.
constexpr float kSignTolerance = 0x1p-21f;

// The points are 0, +p and -p for each root p, and infinity. These roots minimize the rounding
// error.
template <int kPairs>
constexpr std::array<double, kPairs> kRoots = {1, 2, 0.5};
template <>
constexpr std::array<double, 4> kRoots<4> = {0.75, 1.25, 0.375, 2.5};

constexpr int CountPoints(int n_pairs) { return 2 * n_pairs + 2; }

// Returns the coefficients, in powers of z^2, of the product of z^2 - p^2 over the roots p,
// omitting root `omitted_root` (none if it is -1).
template <int kPairs>
constexpr std::array<double, kPairs + 1> ExpandEvenProduct(int omitted_root) {
  std::array<double, kPairs + 1> product = {1};
  for (int i = 0; i < kPairs; ++i) {
    const double square = kRoots<kPairs>[i] * kRoots<kPairs>[i];
    for (int k = kPairs; k >= 0 && i != omitted_root; --k) {
      product[k] = (k > 0 ? product[k - 1] : 0) - square * product[k];
    }
  }
  return product;
}

// Returns G(p) at each point, for the taps of one column.
template <int kPairs>
std::vector<double> EvaluateWeights(const std::array<double, 7>& taps) {
  std::vector<double> weights = {taps[0] / ExpandEvenProduct<kPairs>(-1)[0]};
  for (int i = 0; i < kPairs; ++i) {
    for (const double p : {kRoots<kPairs>[i], -kRoots<kPairs>[i]}) {
      double value = 0, divisor = 2 * p * p;
      for (int k = 6; k >= 0; --k) value = value * p + taps[k];
      for (const double q : kRoots<kPairs>) divisor *= q == std::abs(p) ? 1 : p * p - q * q;
      weights.push_back(value / divisor);
    }
  }
  weights.push_back(taps[2 * kPairs - 2]);
  return weights;
}

// Calls body(integral_constant<i>) for i in [0, kCount).
template <int kCount, class Body>
PCANET_INLINE inline void UnrollLoop(Body body) {
  [&]<int... kI>(std::integer_sequence<int, kI...>) PCANET_INLINE {
    (body(std::integral_constant<int, kI>()), ...);
  }(std::make_integer_sequence<int, kCount>());
}

// Returns the sum over k of ExpandEvenProduct(kOmittedRoot)[k] * x[2 k].
template <int kPairs, int kOmittedRoot>
PCANET_INLINE inline FloatVec SumWeightedRows(const FloatVec* x) {
  constexpr int kDegree = kPairs - (kOmittedRoot >= 0);
  constexpr auto kProduct = ExpandEvenProduct<kPairs>(kOmittedRoot);
  FloatVec sum = x[2 * kDegree];
  UnrollLoop<kDegree>(
      [&](auto k) PCANET_INLINE { sum = Fma(Broadcast(float(kProduct[k])), x[2 * k], sum); });
  return sum;
}

// Returns the four outputs, interpolated from the products at the points.
template <int kPairs, class GetProduct>
PCANET_INLINE inline std::array<FloatVec, kStripHeight> InterpolateOutputs(GetProduct product) {
  std::array<FloatVec, kStripHeight> y = {product(0), {}, {}, product(2 * kPairs + 1)};
  UnrollLoop<kPairs>([&](auto i) PCANET_INLINE {
    constexpr double p = kRoots<kPairs>[i], kRatio = p / kRoots<kPairs>[0];
    const FloatVec plus = product(2 * i + 1), minus = product(2 * i + 2);
    const FloatVec even = plus + minus, odd = plus - minus;
    y[0] += even;
    // Only the signs are needed, so y[1] and y[2] are divided by their first coefficients.
    y[1] = i == 0 ? odd : Fma(Broadcast(float(kRatio)), odd, y[1]);
    y[2] = i == 0 ? even : Fma(Broadcast(float(kRatio * kRatio)), even, y[2]);
    y[3] = Fma(Broadcast(float(p * p * p)), odd, y[3]);
  });
  return y;
}

// Returns the bit pattern of |value|, which sorts like the magnitude.
PCANET_INLINE inline IntVec GetMagnitudeBits(FloatVec value) { return IntVec(Abs(value)); }

}  // namespace

StripBank::StripBank(const double* filters, TensorShape shape)
    : shape(shape),
      n_pairs(shape.size.height > 5 ? 4 : 3),
      point_weights(CountPoints(n_pairs) * shape.size.width * shape.count),
      difference_weights(shape.size.area() * shape.count) {
  const auto [height, width] = shape.size;
  for (Index f = 0; f < shape.count; ++f) {
    std::vector<double> filter(filters + f * height * width, filters + (f + 1) * height * width);
    RemoveMean(filter.data(), shape.size);
    const double norm =
        std::sqrt(std::inner_product(filter.begin(), filter.end(), filter.begin(), 0.0));
    for (Index j = 0; j < width && norm > 0; ++j) {
      std::array<double, 7> taps = {};
      for (Index i = 0; i < height; ++i) taps[i] = -filter[i * width + j] / norm;
      const auto weights = n_pairs == 4 ? EvaluateWeights<4>(taps) : EvaluateWeights<3>(taps);
      for (Index p = 0; p < std::ssize(weights); ++p) {
        point_weights[(p * width + j) * shape.count + f] = float(weights[p]);
      }
    }
    SumByParts(filter.data(), shape.size);
    for (Index t = 0; t < height * width; ++t)
      difference_weights[t * shape.count + f] = float(filter[t]);
  }
}

bool StripBank::IsProfitable(TensorShape shape) {
  const auto [height, width] = shape.size;
  return height == width && (height == 5 || height == 7) && shape.count % kSmallFilterGroup == 0;
}

const int32_t* StripHash::HashRegion(const MapView& maps, Region region) {
  const Region window = region.PadForPatch(bank_.shape.size);
  height_ = region.height();
  interleave_ = maps.interleave;
  length_ = region.width() * interleave_;
  input_pitch_ = RoundUp(window.width() * interleave_, kFloatLanes);
  output_pitch_ = RoundUp(length_, kFloatLanes);

  const Index rows_read =
      RoundUp(height_, kStripHeight) + CountPoints(bank_.n_pairs) - kStripHeight;
  float* x = padded_.ReserveZeroed(rows_read * input_pitch_);
  maps.ReadPaddedChannel(0, window, padding_, x, input_pitch_);
  // The last strip reads these rows, and stale values from a previous map would change its
  // rounding.
  std::fill(x + window.height() * input_pitch_, x + rows_read * input_pitch_, 0.0f);
  codes_.AllocateUninitialized(RoundUp(height_, kStripHeight) * output_pitch_);

  bank_.n_pairs == 4 ? ComputeCodes<4>() : ComputeCodes<3>();
  return codes_.data();
}

template <int kPairs>
void StripHash::ComputeCodes() {
  TransformStrips<kPairs>();
  const auto hash_in_groups = [&]<int kFilters>() {
    for (Index first = 0; first < bank_.shape.count; first += kFilters) {
      interleave_ == 1 ? HashFilters<kPairs, kFilters, 1>(first)
                       : HashFilters<kPairs, kFilters, kInterleave>(first);
    }
  };
  bank_.shape.count % kTileFilters == 0 ? hash_in_groups.template operator()<kTileFilters>()
                                        : hash_in_groups.template operator()<kSmallFilterGroup>();
}

// Transforms each strip into one row for each point, one row of maximum magnitudes, and one row of
// change masks. Bit i of a mask is set if rows i and i + 1 differ, and the sign bit if a pixel
// differs from its right neighbor in the row that all four patches contain.
template <int kPairs>
void StripHash::TransformStrips() {
  constexpr int kPoints = CountPoints(kPairs);
  const Index pitch = input_pitch_, step = interleave_, n_strips = CeilDiv(height_, kStripHeight);
  float* strip = strips_.ReserveZeroed(n_strips * (kPoints + 2) * pitch);
  const float* input = padded_.data();
  for (Index s = 0; s < n_strips;
       ++s, input += kStripHeight * pitch, strip += (kPoints + 2) * pitch) {
    for (Index column = 0; column < pitch; column += kFloatLanes) {
      const auto store = [=](Index row, FloatVec values)
                             PCANET_INLINE { Store(strip + row * pitch + column, values); };
      FloatVec x[kPoints];
      UnrollLoop<kPoints>([&](auto i) PCANET_INLINE { x[i] = Load(input + i * pitch + column); });
      store(0, SumWeightedRows<kPairs, -1>(x));
      store(kPoints - 1, SumWeightedRows<kPairs, -1>(x + 1));
      UnrollLoop<kPairs>([&](auto i) PCANET_INLINE {
        const FloatVec even = SumWeightedRows<kPairs, i>(x + 2),
                       odd = SumWeightedRows<kPairs, i>(x + 1);
        const FloatVec root = Broadcast(float(kRoots<kPairs>[i]));
        store(2 * i + 1, Fma(root, odd, even));
        store(2 * i + 2, Fma(-root, odd, even));
      });
      IntVec max_magnitude = GetMagnitudeBits(x[0]);
      IntVec changes =
          (x[kStripHeight - 1] != Load(input + (kStripHeight - 1) * pitch + column + step)) &
          INT32_MIN;
      UnrollLoop<kPoints - 1>([&](auto i) PCANET_INLINE {
        max_magnitude = Max(max_magnitude, GetMagnitudeBits(x[i + 1]));
        changes = x[i] != x[i + 1] ? changes | (1 << i) : changes;
      });
      store(kPoints, FloatVec(max_magnitude));
      store(kPoints + 1, FloatVec(changes));
    }
  }
}

template <int kPairs, int kFilters, Index kStep>
PCANET_NOINLINE void StripHash::HashFilters(Index first) {
  constexpr int kPoints = CountPoints(kPairs), kSide = 2 * kPairs - 1;
  constexpr int32_t kPatchChanges = (1 << (kSide - 1)) - 1;
  const Index pitch = input_pitch_, out_pitch = output_pitch_;
  const OutputGrid grid = {CeilDiv(height_, kStripHeight), length_, (kPoints + 2) * pitch,
                           kStripHeight * out_pitch};
  float weights[kPoints * kSide * kFilters];
  for (Index t = 0; t < kPoints * kSide; ++t) {
    std::copy_n(&bank_.point_weights[t * bank_.shape.count + first], kFilters,
                weights + t * kFilters);
  }
  int32_t* codes = codes_.data();

  ForEachTile(strips_.data(), grid, [&](const TilePositions<float>& positions) PCANET_INLINE {
    FloatVec products[kPoints][kTilePositions][kFilters];
#pragma GCC unroll 1
    for (int point = 0; point < kPoints; ++point) {
      RegisterTile<float, kFilters> tile;
      UnrollLoop<kSide>([&](auto j) PCANET_INLINE {
        tile.AddOuterProduct(positions.inputs, point * pitch + j * kStep, [&](int f) PCANET_INLINE {
          return Broadcast(weights[(point * kSide + j) * kFilters + f]);
        });
      });
      tile.ForEach([&](int p, int f) PCANET_INLINE { products[point][p][f] = tile.sums[p][f]; });
    }
#pragma GCC unroll 1
    for (int p = 0; p < kTilePositions; ++p) {
      if (p > 0 && positions.outputs[p] == positions.outputs[p - 1]) break;
      Vec<uint32_t> signs[kStripHeight] = {};
      IntVec min_magnitude[kStripHeight];
      std::fill_n(min_magnitude, kStripHeight, Broadcast(INT32_MAX));
#pragma GCC unroll 1
      for (int f = kFilters - 1; f >= 0; --f) {
        const std::array<FloatVec, kStripHeight> y = InterpolateOutputs<kPairs>(
            [&](int point) PCANET_INLINE { return products[point][p][f]; });
        UnrollLoop<kStripHeight>([&](auto k) PCANET_INLINE {
          signs[k] = signs[k] >> 1 | (Vec<uint32_t>(y[k]) & 0x80000000);
          min_magnitude[k] = Min(min_magnitude[k], GetMagnitudeBits(y[k]));
        });
      }
      const float* magnitudes = positions.inputs[p] + kPoints * pitch;
      IntVec max_magnitude = IntVec(Load(magnitudes + (kSide - 1) * kStep));
      IntVec changes = IntVec(Load(magnitudes + pitch + (kSide - 1) * kStep)) & INT32_MAX;
      for (Index j = 0; j + 1 < kSide; ++j) {
        max_magnitude = Max(max_magnitude, IntVec(Load(magnitudes + j * kStep)));
        changes |= IntVec(Load(magnitudes + pitch + j * kStep));
      }
      const IntVec limit =
          IntVec(Fma(FloatVec(max_magnitude), Broadcast(kSignTolerance), Broadcast(0x1p-120f)));
      IntVec bits[kStripHeight], is_uncertain[kStripHeight], any_uncertain = {};
      UnrollLoop<kStripHeight>([&](auto k) PCANET_INLINE {
        const IntVec is_nonconstant = (changes & (kPatchChanges << k | INT32_MIN)) != 0;
        bits[k] = IntVec(signs[k] >> (32 - kFilters)) & is_nonconstant;
        is_uncertain[k] = (min_magnitude[k] < limit) & is_nonconstant;
        any_uncertain |= is_uncertain[k];
      });
      const IntVec is_inside =
          Iota<int32_t>() < int32_t(std::min(positions.remaining[p], kFloatLanes));
      if (AnyLane(any_uncertain & is_inside)) [[unlikely]] {
        const Index top = positions.outputs[p] / out_pitch, left = positions.outputs[p] % out_pitch;
        for (Index k = 0; k < kStripHeight && top + k < height_; ++k) {
          if (!AnyLane(is_uncertain[k] & is_inside)) continue;
          const IntVec recomputed =
              RecomputeCodes<kFilters>(&padded_[(top + k) * pitch + left], first);
          bits[k] = is_uncertain[k] ? recomputed : bits[k];
        }
      }
      for (int k = 0; k < kStripHeight; ++k) {
        int32_t* out = codes + positions.outputs[p] + k * out_pitch;
        Store(out, first > 0 ? Load(out) << kFilters | bits[k] : bits[k]);
      }
    }
  });
}

// Returns the codes of one vector of patches, computed by summation by parts as in Stage.
template <int kFilters>
PCANET_NOINLINE IntVec StripHash::RecomputeCodes(const float* corner, Index first) const {
  const auto [height, width] = bank_.shape.size;
  const float* weights = &bank_.difference_weights[first];
  FloatVec sums[kFilters] = {};
  for (Index i = 0; i < height; ++i) {
    const bool is_last = i + 1 == height;
    for (Index j = 0; j < width - is_last; ++j, weights += bank_.shape.count) {
      const float* x = corner + i * input_pitch_ + j * interleave_;
      const FloatVec difference = Load(x) - Load(x + (is_last ? interleave_ : input_pitch_));
      UnrollLoop<kFilters>(
          [&](auto f) PCANET_INLINE { sums[f] = Fma(difference, Broadcast(weights[f]), sums[f]); });
    }
  }
  IntVec bits = {};
  for (const FloatVec sum : sums) bits = bits + bits - (sum > 0);  // a true lane is -1
  return bits;
}

}  // namespace pcanet
