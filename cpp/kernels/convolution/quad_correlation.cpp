#include "quad_correlation.hpp"

#include "kernels/gemm/register_tile.hpp"

namespace pcanet {
namespace {

constexpr Index kQuadTerms = 9;

Size HalveSize(Size size) { return {CeilDiv(size.height, 2), CeilDiv(size.width, 2)}; }

PCANET_INLINE inline std::array<FloatVec, 3> ComputeInputTerms(FloatVec x0, FloatVec x1,
                                                               FloatVec x2) {
  return {x0 - x1, x1, x2 - x1};
}

}  // namespace

QuadCorrelation::QuadCorrelation(TensorShape bank, Size source)
    : bank_(bank),
      input_size_(source),
      output_size_(CountWindows(source, bank.size)),
      half_kernel_(HalveSize(bank.size)),
      quad_grid_(HalveSize(output_size_)),
      plane_size_(Region::FromSize(quad_grid_).ExtendByPatch(half_kernel_).size()),
      offsets_(MakeWindowOffsets(bank.channels, plane_size_.area() * kFloatLanes,
                                 half_kernel_.height, plane_size_.width * kFloatLanes,
                                 half_kernel_.width, kFloatLanes)),
      planes_(kQuadTerms * bank.channels * plane_size_.area() * kFloatLanes),
      sums_(kQuadTerms * bank.count * quad_grid_.width * kFloatLanes) {}

bool QuadCorrelation::IsProfitable(TensorShape bank) {
  const Index saved_products =
      bank.channels * (4 * bank.size.area() - kQuadTerms * HalveSize(bank.size).area());
  // The right side is the cost of the transforms, in multiplications.
  return saved_products * bank.count > 120 * bank.count + 60 * bank.channels;
}

void QuadCorrelation::TransformWeights(const float* weights) {
  const Index n_taps = std::ssize(offsets_), count = bank_.count;
  float* transformed = weights_.AllocateZeroed(kQuadTerms * n_taps * count);
  for (Index c = 0; c < bank_.channels; ++c) {
    for (Index i = 0; i < bank_.size.height; ++i) {
      for (Index j = 0; j < bank_.size.width; ++j, weights += count) {
        const Index tap = (c * half_kernel_.height + i / 2) * half_kernel_.width + j / 2;
        for (const Index term : {0, 1, 3, 4}) {  // g0 enters terms 0 and 1, and g1 terms 1 and 2
          float* target = transformed + ((term + 3 * (i % 2) + j % 2) * n_taps + tap) * count;
          for (Index f = 0; f < count; ++f) target[f] += weights[f];
        }
      }
    }
  }
}

void QuadCorrelation::TransformInput(const float* input) {
  const Index term_size = bank_.channels * plane_size_.area() * kFloatLanes;
  const Index height = input_size_.height, width = input_size_.width;
  float* out = planes_.data();
  for (Index c = 0; c < bank_.channels; ++c, input += input_size_.area() * kFloatLanes) {
    const auto load_pixel = [=](Index y, Index x) PCANET_INLINE {
      return y < height && x < width ? Load(input + (y * width + x) * kFloatLanes) : FloatVec{};
    };
    for (Index y = 0; y < 2 * plane_size_.height; y += 2) {
      for (Index x = 0; x < 2 * plane_size_.width; x += 2, out += kFloatLanes) {
        std::array<FloatVec, 3> row_terms[3];
        for (int i = 0; i < 3; ++i) {
          row_terms[i] = ComputeInputTerms(load_pixel(y + i, x), load_pixel(y + i, x + 1),
                                           load_pixel(y + i, x + 2));
        }
        for (int j = 0; j < 3; ++j) {
          const auto terms = ComputeInputTerms(row_terms[0][j], row_terms[1][j], row_terms[2][j]);
          for (int i = 0; i < 3; ++i) Store(out + (3 * i + j) * term_size, terms[i]);
        }
      }
    }
  }
}

void QuadCorrelation::CorrelateAndRectify(const float* parameters, const float* input, float* out) {
  TransformWeights(parameters);
  TransformInput(input);
  const Index n_taps = std::ssize(offsets_), count = bank_.count,
              length = quad_grid_.width * kFloatLanes;
  const float* biases = parameters + bank_.channels * bank_.size.area() * count;
  for (Index row = 0; row < quad_grid_.height; ++row) {
    for (Index term = 0; term < kQuadTerms; ++term) {
      const Taps<float> taps = {offsets_.data(), &weights_[term * n_taps * count], n_taps, count};
      float* sums = &sums_[term * length];
      Correlate(&planes_[(term * bank_.channels * plane_size_.area() + row * plane_size_.width) *
                         kFloatLanes],
                {1, length, 0, 0}, taps, 0, count,
                [=](Index filter, Index offset, Index, FloatVec values)
                    PCANET_INLINE { Store(sums + filter * kQuadTerms * length + offset, values); });
    }
    const Index width = output_size_.width;
    for (Index f = 0; f < count; ++f) {
      for (Index y = 2 * row; y < std::min(2 * row + 2, output_size_.height); ++y) {
        float* target = out + (f * output_size_.height + y) * width * kFloatLanes;
        const float *terms = &sums_[(f * kQuadTerms + 3 * (y % 2)) * length], bias = biases[f];
        for (Index x = 0; x < width; ++x) {
          const float* t = terms + x % 2 * length + x / 2 * kFloatLanes;
          const FloatVec sum =
              (Load(t) + Load(t + length)) + (Load(t + 3 * length) + Load(t + 4 * length));
          Store(target + x * kFloatLanes, Max(FloatVec{}, sum + bias));
        }
      }
    }
  }
}

}  // namespace pcanet
