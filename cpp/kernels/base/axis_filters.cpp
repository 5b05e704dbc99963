#include "axis_filters.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace pcanet {
namespace {

double ComputeSinc(double x) {
  return x == 0 ? 1 : std::sin(std::numbers::pi * x) / (std::numbers::pi * x);
}

}  // namespace

template <class Real>
void AxisFilters<Real>::Reset(Index input_length, Index output_length, ResamplingKernel kernel) {
  if (input_length == input_length_ && output_length == std::ssize(starts)) return;
  // At equal lengths, the rounded zeros of the sinc function would not give an exact copy.
  const bool is_lanczos = kernel == ResamplingKernel::kLanczos3 && input_length != output_length;
  const double step = double(input_length) / output_length, stretch = std::max(step, 1.0);
  const double radius = (is_lanczos ? 3 : 1) * stretch;
  n_taps = std::min(input_length, Index(std::ceil(2 * radius)));
  starts.resize(output_length);
  weights.assign(output_length * n_taps, 0);
  input_length_ = input_length;
  std::vector<double> values(n_taps);
  for (Index x = 0; x < output_length; ++x) {
    const double center = (x + 0.5) * step;
    const Index first = std::max<Index>(0, Index(center - radius + 0.5));
    const Index end = std::min({input_length, Index(center + radius + 0.5), first + n_taps});
    double total = 0;
    for (Index i = first; i < end; ++i) {
      const double distance = std::abs(i - center + 0.5) * (1 / stretch);
      values[i - first] =
          is_lanczos ? ComputeSinc(distance) * ComputeSinc(distance / 3) : 1 - distance;
      total += values[i - first];
    }
    starts[x] = std::min(first, input_length - n_taps);
    for (Index i = first; i < end; ++i)
      weights[x * n_taps + i - starts[x]] = Real(values[i - first] / total);
  }
}

template struct AxisFilters<float>;
template struct AxisFilters<double>;

}  // namespace pcanet
