// The filters of a PCANet stage, in the forms that stage.hpp and strip_hash.hpp derive.
#pragma once

#include <vector>

#include "kernels/base/geometry.hpp"

namespace pcanet {

// Subtracts the mean from one channel of one filter.
void RemoveMean(double* filter, Size patch);

// Removes the mean of one channel of one filter, and converts it in place to the weights g and a of
// stage.hpp.
void SumByParts(double* filter, Size patch);

// Filter taps that read the planes of pixel differences.
struct DifferenceTaps {
  enum Plane { kDown, kRight, kSecondDifference };
  struct Site {
    Index channel, plane, row, column;
  };
  std::vector<Site> sites;
  std::vector<float> weights;  // (tap, filter)
};

struct FilterBank {
  // `filters` has shape (count, channels, height, width). The mean of each channel is removed.
  FilterBank(const double* filters, TensorShape shape);

  TensorShape shape;
  DifferenceTaps shared, upper, lower;
};

struct StripBank {
  // `filters` has shape (count, 1, height, width). The mean of each filter is removed.
  StripBank(const double* filters, TensorShape shape);

  // Returns whether StripHash supports filters of this shape and is faster than Stage.
  static bool IsProfitable(TensorShape shape);

  TensorShape shape;
  int n_pairs;                            // the number of pairs of interpolation points +p and -p
  std::vector<float> point_weights;       // -G(p), with shape (point, column, filter)
  std::vector<float> difference_weights;  // (tap, filter), summed by parts
};

}  // namespace pcanet
