// Trains an SVM with each row split between several threads, for ThreadSanitizer to check
// LockstepTeam and the data that it protects. `make sanitize-threads` builds and runs it.
//
// ThreadSanitizer cannot see the synchronization inside libgomp, so this file implements the
// parallel loops on std::jthread in place of parallel.cpp.
#include <cstdio>
#include <numeric>
#include <random>
#include <thread>

#include "kernels/base/parallel.hpp"
#include "kernels/linear/svm.hpp"

namespace pcanet {

int LimitThreadCount(double, int n_threads) { return n_threads; }

void ParallelFor(Index n_tasks, int, FunctionRef<void(Index, int)> body) {
  std::vector<std::jthread> threads;
  for (Index task = 0; task < n_tasks; ++task) threads.emplace_back(body, task, int(task));
}

void ParallelRanges(Index n_items, Index, int, FunctionRef<void(Index, Index, int)> body) {
  body(0, n_items, 0);
}

namespace {

constexpr Index kSamples = 28, kFeatures = 1 << 15, kClasses = 5, kEpochs = 2;

std::vector<double> TrainSvm(const AnyMatrix& matrix, int n_threads) {
  std::vector<int64_t> order(kSamples);
  std::iota(order.begin(), order.end(), 0);
  std::vector<int32_t> labels;
  for (const int64_t i : order) labels.push_back(int32_t(i % kClasses));
  const std::vector<double> sample_costs(kSamples, 1), class_costs(kClasses, 1);
  const auto solver = SvmSolver::Create(
      {labels, sample_costs, class_costs, class_costs, kFeatures, 1, true, 1e-2}, n_threads);
  for (Index epoch = 0; epoch < kEpochs; ++epoch) {
    solver->UpdateSamples({&matrix, 1}, order, order.data());
    solver->FinishEpoch();
  }
  std::vector<double> weights((kFeatures + 1) * kClasses);
  solver->ReleaseWeights(weights.data());
  return weights;
}

bool IsThreadInvariant(const char* name, const AnyMatrix& matrix) {
  ValidateMatrix(matrix, 1);
  const std::vector<double> expected = TrainSvm(matrix, 1);
  const bool is_equal = TrainSvm(matrix, 2) == expected && TrainSvm(matrix, 4) == expected;
  std::printf("%s rows: the weights on 1, 2 and 4 threads %s\n", name,
              is_equal ? "match" : "differ");
  return is_equal;
}

// Checks a CSR matrix in which every `stride`-th column is nonzero. Each seventh row is too short
// to split.
bool IsSparseThreadInvariant(const char* name, const float* values, int32_t stride) {
  std::vector<int32_t> columns, starts = {0};
  for (int32_t i = 0; i < kSamples; ++i) {
    for (int32_t j = i % stride; j < kFeatures; j += i % 7 == 6 ? 100 : stride)
      columns.push_back(j);
    starts.push_back(int32_t(columns.size()));
  }
  std::vector<SliceStart> slice_starts(CountSliceStarts(starts.back()));
  return IsThreadInvariant(
      name, SparseRows<float, int32_t>{values, columns.data(), starts.data(), slice_starts.data(),
                                       kSamples, kFeatures});
}

}  // namespace
}  // namespace pcanet

int main() {
  using namespace pcanet;
  std::minstd_rand generator;
  std::vector<float> values(kSamples * kFeatures);
  for (float& value : values) value = float(generator() % 100) / 1e4f;
  bool passed = IsThreadInvariant("dense", DenseRows<float>{values.data(), kSamples, kFeatures});
  passed &= IsSparseThreadInvariant("sparse", values.data(), 8);
  passed &= IsSparseThreadInvariant("expanded", values.data(), 2);
  return passed ? 0 : 1;
}
