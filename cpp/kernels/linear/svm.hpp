// One-vs-rest linear SVMs by dual coordinate descent with shrinking, as in LIBLINEAR (Hsieh et al.
// 2008). Each class minimizes
//
//   |w|^2 / 2 + sum_i C_i max(0, 1 - y_i w.x_i)^p,   w = sum_i alpha_i y_i x_i,   p = 1 or 2,
//
// one dual variable alpha_i at a time. One pass over a row serves a group of classes. Groups run on
// different threads, and so may the slices of a row. The arithmetic of each class is
// independent of both, so the model does not depend on the thread count.
//
// With regression targets, the loss is (y_i - w.x_i)^2 and alpha is unbounded: ridge regression.
//
// The caller supplies the samples of each epoch, in any number of batches.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "matrix_views.hpp"

namespace pcanet {

struct SvmProblem {
  // The class for which each sample is positive. Any other value makes it negative for all classes.
  std::vector<int32_t> labels;
  std::vector<double> sample_costs, positive_costs,
      // C_i is the sample's cost times the positive or negative cost of the class.
      negative_costs;
  Index n_features;
  double constant_feature;  // LIBLINEAR's bias feature; 0 for no intercept
  bool squared_hinge;
  double tolerance;  // the stopping threshold for the range of the projected gradients
  // (samples, outputs) regression targets, which replace `labels`; empty for an SVM
  std::vector<float> targets = {};
};

class SvmSolver {
 public:
  static std::unique_ptr<SvmSolver> Create(SvmProblem problem, int n_threads);
  virtual ~SvmSolver() = default;

  // Sets active[i] to whether sample i is in the active set of any class for the next epoch.
  virtual void GetActiveSamples(bool* active) const = 0;
  // Takes one coordinate descent step for each training sample sample_ids[i], whose features are
  // row row_indices[i] of the concatenated `parts`.
  virtual void UpdateSamples(std::span<const AnyMatrix> parts, std::span<const int64_t> row_indices,
                             const int64_t* sample_ids) = 0;
  // Returns whether all classes have converged.
  virtual bool FinishEpoch() = 0;
  // Writes the (n_features + 1, classes) weights to `out` and frees them. The solver cannot be used
  // afterward.
  virtual void ReleaseWeights(double* out) = 0;

  const SvmProblem problem;

 protected:
  explicit SvmSolver(SvmProblem problem) : problem(std::move(problem)) {}
};

}  // namespace pcanet
