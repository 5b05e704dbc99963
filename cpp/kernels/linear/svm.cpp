#include "svm.hpp"

#include <deque>

#include "class_group.hpp"
#include "kernels/base/lockstep_team.hpp"
#include "kernels/base/parallel.hpp"

namespace pcanet {
namespace {

constexpr double kFloatTolerance = 1e-3;  // smaller tolerances use double weights
// Shrinking removes a sample whose alpha is at a bound from the active set if its gradient exceeds
// this fraction of the previous epoch's maximum violation. A smaller fraction shrinks sooner, but
// more samples then return in the final epoch over all samples.
constexpr double kShrinkingFraction = 0.1;
// Sparse rows are expanded to dense arrays if they have at least this density, and the weights
// exceed the cache.
constexpr double kMinExpandedDensity = 0.25;
constexpr Index kMinExpandedFeatures = 1 << 15, kMinExpandedClasses = 5;

template <class Real>
class DualSolver : public SvmSolver {
  static constexpr Index kMaxClasses = ClassGroup<Real>::kMaxClasses;

 public:
  DualSolver(SvmProblem svm_problem, int n_threads)
      : SvmSolver(std::move(svm_problem)), n_threads_(n_threads) {}

  void GetActiveSamples(bool* active) const override {
    for (size_t i = 0; i < problem.labels.size(); ++i) {
      active[i] = groups_.empty() && problem.sample_costs[i] > 0;
    }
    for (const ClassGroup<Real>& group : groups_) {
      const uint16_t running = group.GetRunningClasses();
      for (size_t i = 0; i < group.active.size(); ++i)
        active[i] |= (group.active[i] & running) != 0;
    }
  }

  void UpdateSamples(std::span<const AnyMatrix> parts, std::span<const int64_t> row_indices,
                     const int64_t* sample_ids) override {
    if (row_indices.empty()) return;
    if (groups_.empty()) CreateGroups(parts[0], SelectRowAccess(parts, row_indices[0]));
    const bool dense = row_access_ == RowAccess::kDense;
    if (!std::ranges::all_of(parts,
                             [&](const AnyMatrix& rows) { return IsDense(rows) == dense; })) {
      throw std::invalid_argument("the matrices must be either all dense or all sparse");
    }
    const Index n_groups = std::ssize(groups_);
    const double cycles = 2.0 * double(row_indices.size()) * double(GetMeanRowSize(parts[0]) + 50);
    const int n_threads = LimitThreadCount(cycles * double(n_groups), n_threads_);
    const int team_size =
        std::clamp(int(std::bit_floor(size_t(n_threads / n_groups))), 1, max_team_size_);
    if (team_size == 1) {
      return ParallelFor(n_groups, n_threads, [&](Index g, int) {
        LockstepTeam team(1);
        RunVisits(team, 0, groups_[g], groups_[g].ListVisits(parts, row_indices, sample_ids));
      });
    }
    std::deque<LockstepTeam> teams;
    std::vector<std::vector<SampleVisit>> visits;
    for (const auto& group : groups_) {
      teams.emplace_back(team_size);
      visits.push_back(group.ListVisits(parts, row_indices, sample_ids));
    }
    ParallelFor(team_size * n_groups, n_threads, [&](Index task, int) {
      const Index g = task % n_groups;
      RunVisits(teams[g], int(task / n_groups), groups_[g], visits[g]);
    });
  }

  // A class that converges on its active set pauses until the others have too, so that all check
  // every sample in the same epoch. A class that converges in such an epoch is done.
  bool FinishEpoch() override {
    bool all_paused = true;
    if (n_epochs_++ == 0 && problem.squared_hinge) {
      for (ClassGroup<Real>& group : groups_) group.SetInterceptStepFractions();
    }
    ForEachClass([&](Index k, ClassProgress& state, Intercept& intercept) {
      if (state.is_paused) return;
      const double violation = std::max(state.max_gradient, 0.0) -
                               std::min(state.min_gradient, 0.0) +
                               std::abs(intercept.deferred) * problem.constant_feature;
      const bool converged = violation <= problem.tolerance;
      if (!converged) intercept.ApplyDeferredStep();
      done_[k] = converged && all_samples_active_;
      state = {.shrink_above = kShrinkingFraction * violation,
               .shrink_below = -kShrinkingFraction * violation,
               .is_paused = converged};
      all_paused &= converged;
    });
    all_samples_active_ = all_paused;
    if (!all_paused) return false;
    ForEachClass([&](Index k, ClassProgress& state, Intercept&) { state.is_paused = done_[k]; });
    for (ClassGroup<Real>& group : groups_) group.ResetActiveSet();
    return std::ranges::count(done_, false) == 0;
  }

  void ReleaseWeights(double* out) override {
    const Index n_classes = std::ssize(problem.positive_costs);
    for (; !groups_.empty(); groups_.pop_back()) {
      ClassGroup<Real>& group = groups_.back();
      for (ExpandedRow<Real>& slice : group.expanded) slice.ApplyDeferredUpdate();
      const bool by_class = row_access_ != RowAccess::kSparse;
      const Index class_stride = by_class ? group.pitch : 1,
                  feature_stride = by_class ? 1 : group.width;
      for (Index j = 0; j < problem.n_features; ++j) {
        for (Index k = 0; k < group.count; ++k) {
          out[j * n_classes + group.first + k] =
              group.weights[j * feature_stride + k * class_stride];
        }
      }
      for (Index k = 0; k < group.count; ++k) {
        out[problem.n_features * n_classes + group.first + k] = group.intercepts[k].value;
      }
    }
  }

 private:
  // Uses only the first row, which does not depend on how the samples are divided into parts.
  RowAccess SelectRowAccess(std::span<const AnyMatrix> parts, Index row_index) const {
    if (IsDense(parts[0])) return RowAccess::kDense;
    const auto location = LocateRow(parts, row_index);
    const Index size =
        std::visit([=](const auto& rows) { return rows[location.second].size; }, *location.first);
    const bool should_expand = double(size) >= kMinExpandedDensity * double(problem.n_features) &&
                               problem.n_features >= kMinExpandedFeatures &&
                               std::ssize(problem.positive_costs) >= kMinExpandedClasses;
    return should_expand ? RowAccess::kExpanded : RowAccess::kSparse;
  }

  // With more threads than groups, long rows are split between threads first, and then the
  // groups are made smaller.
  void CreateGroups(const AnyMatrix& rows, RowAccess row_access) {
    const Index n_classes = std::ssize(problem.positive_costs),
                min_groups = CeilDiv(n_classes, kMaxClasses);
    row_access_ = row_access;
    // Most sparse rows have over two thirds of the mean size, and so a slice for each thread.
    const Index n_slices = row_access == RowAccess::kSparse
                               ? CountSparseSlices(GetMeanRowSize(rows) * 2 / 3)
                               : CountDenseSlices(problem.n_features);
    max_team_size_ =
        int(std::clamp<Index>(std::bit_floor(size_t(n_threads_ / min_groups)), 1, n_slices));
    const Index n_groups = std::min(RoundUp(min_groups, n_threads_ / max_team_size_),
                                    CeilDiv(n_classes, kMaxClasses / 4));
    groups_.reserve(n_groups);
    for (Index g = 0; g < n_groups; ++g) {
      const Index first = g * n_classes / n_groups;
      groups_.emplace_back(problem, first, (g + 1) * n_classes / n_groups - first, row_access);
    }
  }

  // Runs one thread's part of the visits. Part 0 leads the team.
  static void RunVisits(LockstepTeam& team, int own_part, ClassGroup<Real>& group,
                        const std::vector<SampleVisit>& visits) {
    const auto score = [&](Index i, int part, int n) { group.ComputeScores(visits[i], part, n); };
    const auto decide = [&](Index i, int n) { group.ComputeSteps(visits[i], n); };
    const auto update = [&](Index i, int part, int n) { group.UpdateWeights(visits[i], part, n); };
    if (own_part > 0) return team.RunFollower(own_part, score, update);
    team.RunLeader(std::ssize(visits), score, decide, update);
  }

  template <class Body>
  void ForEachClass(Body body) {
    for (ClassGroup<Real>& group : groups_) {
      for (Index k = 0; k < group.count; ++k) {
        body(group.first + k, group.progress[k], group.intercepts[k]);
      }
    }
  }

  const int n_threads_;
  std::vector<ClassGroup<Real>> groups_;
  std::vector<bool> done_ = std::vector<bool>(problem.positive_costs.size());
  Index n_epochs_ = 0;
  RowAccess row_access_ = RowAccess::kSparse;
  int max_team_size_ = 1;  // the number of threads that split a row
  bool all_samples_active_ = true;
};

}  // namespace

std::unique_ptr<SvmSolver> SvmSolver::Create(SvmProblem problem, int n_threads) {
  if (problem.tolerance < kFloatTolerance)
    return std::make_unique<DualSolver<double>>(std::move(problem), n_threads);
  return std::make_unique<DualSolver<float>>(std::move(problem), n_threads);
}

}  // namespace pcanet
