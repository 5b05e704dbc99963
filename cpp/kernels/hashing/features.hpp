// The fused PCANet transform: from images to sparse feature vectors, without storing the responses
// or dense histograms.
#pragma once

#include <stdexcept>

#include "color_histograms.hpp"
#include "kernels/histogram/sparse_histograms.hpp"
#include "network.hpp"

namespace pcanet {

enum class Norm { kCounts, kHellinger, kPaper };

// A feature vector holds the histograms of each code map, followed by the color histograms, if any.
struct FeatureLayout {
  const HistogramLayout& histograms;
  const ColorBins& color;
  Norm norm;

  bool CanBePacked() const;
};

template <class Column>
struct CsrOutput {
  float* data;
  Column* indices;
  Index capacity;   // the length of `data` and `indices`
  int64_t* indptr;  // (images + 1); indptr[0] is the offset at which writing starts
};

// The features of image i are scales[i] times its counts, or times their square roots for
// kHellinger.
struct PackedOutput {
  uint16_t* entries;
  float* scales;
  Index capacity;
  int64_t* indptr;
};

struct OutputCapacityError : std::length_error {
  OutputCapacityError()
      : std::length_error(
            "the number of nonzero features exceeds the capacity of the output arrays") {}
};

template <class Output>
void ExtractFeatures(const HashNetwork& network, const ImageBatch& images,
                     const FeatureLayout& feature_layout, Output output, int n_threads);

}  // namespace pcanet
