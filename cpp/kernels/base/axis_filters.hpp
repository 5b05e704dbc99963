// The weights that resample one axis. For downscaling, the kernel is stretched, which antialiases.
#pragma once

#include <vector>

#include "index.hpp"

namespace pcanet {

enum class ResamplingKernel { kTriangle, kLanczos3 };

// One filter for each output position. All have n_taps weights, so some include zeros.
template <class Real>
struct AxisFilters {
  Index n_taps = 0;
  std::vector<Index> starts;
  std::vector<Real> weights;  // (output_length, n_taps)

  // Computes the filters, unless the lengths are those of the previous call.
  void Reset(Index input_length, Index output_length,
             ResamplingKernel kernel = ResamplingKernel::kTriangle);

 private:
  Index input_length_ = 0;
};

}  // namespace pcanet
