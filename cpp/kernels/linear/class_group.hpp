// The weights and dual variables of the SVM's classes that share a pass over the rows, and one
// coordinate descent step for them.
#pragma once

#include <limits>

#include "expanded_row.hpp"
#include "kernels/base/buffer.hpp"
#include "svm.hpp"
#include "weights.hpp"

namespace pcanet {

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();

enum class RowAccess { kSparse, kExpanded, kDense };

// The intercept b = c sum_i alpha_i y_i couples all samples, which slows convergence if the
// constant feature c is large relative to their norms. With the squared hinge loss, b therefore
// takes only a fraction of each step and defers the rest. This is an augmented Lagrangian with the
// same optimum.
struct Intercept {
  void AddStep(double step) {
    value += step_fraction * step;
    deferred += (1 - step_fraction) * step;
  }
  void ApplyDeferredStep() {
    value += step_fraction * deferred;
    deferred -= step_fraction * deferred;
  }

  double value = 0, deferred = 0, step_fraction = 1;
};

// The range of one class's projected gradients in this epoch (LIBLINEAR's PGmax and PGmin), and its
// shrinking thresholds.
struct ClassProgress {
  double max_gradient = -kInfinity, min_gradient = kInfinity;
  double shrink_above = kInfinity, shrink_below = -kInfinity;
  bool is_paused = false;  // converged on its active set
};

// One coordinate descent step: a sample, and the bit mask of the classes that update it.
struct SampleVisit {
  const AnyMatrix* rows;
  Index row_index, sample_id;
  uint16_t class_mask, n_slices;
  bool is_first_visit;
};

// Returns the part that contains row `row_index` of the concatenation, and the row's index in that
// part.
inline std::pair<const AnyMatrix*, Index> LocateRow(std::span<const AnyMatrix> parts,
                                                    Index row_index) {
  const AnyMatrix* part = parts.data();
  while (row_index >= GetRowCount(*part)) row_index -= GetRowCount(*part++);
  return {part, row_index};
}

// The dot products of a range of columns with the weights of each class in a group, and its squared
// norm.
template <class Real>
struct alignas(64) PartialScores {
  Real scores[64 / sizeof(Real)];
  double squared_norm;

  void operator+=(const PartialScores& other) {
    for (size_t k = 0; k < std::size(scores); ++k) scores[k] += other.scores[k];
    squared_norm += other.squared_norm;
  }
};

// Adds `count` terms pairwise, into terms[0]. `count` is a power of two, so the result is the same
// if aligned groups of the terms are added first.
template <class Term>
void AddPairwise(Term* terms, Index count) {
  for (Index distance = 1; distance < count; distance *= 2) {
    for (Index i = 0; i < count; i += 2 * distance) terms[i] += terms[i + distance];
  }
}

template <class Real>
struct alignas(64) ClassGroup {
  static constexpr Index kMaxClasses = 64 / sizeof(Real);  // a cache line

  ClassGroup(const SvmProblem& problem, Index first, Index count, RowAccess row_access)
      : problem(problem),
        first(first),
        count(count),
        width(row_access != RowAccess::kSparse || count == 1
                  ? count
                  : std::max<Index>(std::bit_ceil(size_t(count)), kMaxClasses / 4)),
        pitch(RoundUp(problem.n_features, kMaxClasses)),
        weights(pitch * width),
        alphas(std::ssize(problem.labels) * count),
        active(problem.labels.size()),
        squared_norms(problem.labels.size(), -1) {
    if (row_access == RowAccess::kExpanded) {
      for (Index k = 0, n = CountDenseSlices(problem.n_features); k < n; ++k) {
        expanded.emplace_back(by_class(), GetPartColumn(problem.n_features, k, n),
                              GetPartColumn(problem.n_features, k + 1, n));
      }
    }
    ResetActiveSet();
  }

  void ResetActiveSet() {
    for (size_t i = 0; i < active.size(); ++i)
      active[i] = problem.sample_costs[i] > 0 ? 0xFFFF >> (16 - count) : 0;
  }

  uint16_t GetRunningClasses() const {
    uint16_t class_mask = 0;
    for (Index k = 0; k < count; ++k) class_mask |= uint16_t(!progress[k].is_paused) << k;
    return class_mask;
  }

  std::vector<SampleVisit> ListVisits(std::span<const AnyMatrix> parts,
                                      std::span<const int64_t> row_indices,
                                      const int64_t* sample_ids) const {
    std::vector<SampleVisit> visits;
    const uint16_t running = GetRunningClasses();
    for (size_t i = 0; i < row_indices.size(); ++i) {
      const auto class_mask = uint16_t(active[sample_ids[i]] & running);
      if (class_mask == 0) continue;
      const auto [rows, row_index] = LocateRow(parts, row_indices[i]);
      const Index n_slices =
          expanded.empty() ? CountSlices(*rows, row_index) : std::ssize(expanded);
      visits.push_back({rows, row_index, sample_ids[i], class_mask, uint16_t(n_slices),
                        squared_norms[sample_ids[i]] < 0});
    }
    return visits;
  }

  WeightsByClass<Real> by_class() const { return {weights.data(), pitch, count}; }

  // Calls use(weights, row) for part `k` of `n` of the sample's row.
  template <class Use>
  void DispatchPart(const SampleVisit& visit, Index k, Index n, Use use) const {
    std::visit(
        [&](const auto& rows) {
          auto row = rows.GetPart(visit.row_index, k, n);
          if constexpr (kIsDense<decltype(row)>) {
            use(by_class(), row);
          } else {
            if (width == 1) use(WeightsByFeature<Real, 1>{weights.data()}, row);
            if (width == kMaxClasses / 4)
              use(WeightsByFeature<Real, kMaxClasses / 4>{weights.data()}, row);
            if (width == kMaxClasses / 2)
              use(WeightsByFeature<Real, kMaxClasses / 2>{weights.data()}, row);
            if (width == kMaxClasses) use(WeightsByFeature<Real, kMaxClasses>{weights.data()}, row);
          }
        },
        *visit.rows);
  }

  // The three stages of a step, for LockstepTeam. A row with fewer slices than `n_parts` is left to
  // the leader in ComputeSteps, when no other thread accesses the weights.
  PCANET_NOINLINE void ComputeScores(const SampleVisit& visit, Index part, Index n_parts) {
    const Index n_slices = visit.n_slices / n_parts;
    if (n_slices == 0) return;
    PartialScores<Real> slices[kMaxSlices];
    for (Index k = 0; k < n_slices; ++k) ScoreSlice(visit, part * n_slices + k, slices[k]);
    AddPairwise(slices, n_slices);
    part_scores[part] = slices[0];
  }

  PCANET_NOINLINE void ComputeSteps(const SampleVisit& visit, Index n_parts) {
    if (visit.n_slices < n_parts) {
      ComputeScores(visit, 0, 1), ComputeSteps(visit, 1), UpdateWeights(visit, 0, 1);
      return;
    }
    PartialScores<Real> parts[kMaxSlices];  // a copy, which leaves the followers' cache lines clean
    std::copy_n(part_scores, n_parts, parts);
    AddPairwise(parts, n_parts);
    const double constant = problem.constant_feature;
    if (visit.is_first_visit) squared_norms[visit.sample_id] = Real(parts[0].squared_norm);
    WeightUpdate next = {};
    for (uint16_t class_mask = visit.class_mask; class_mask != 0; class_mask &= class_mask - 1) {
      const int k = std::countr_zero(class_mask);
      const double score = parts[0].scores[k] + intercepts[k].value * constant;
      next.steps[k] = UpdateAlpha(visit.sample_id, k, score);
      intercepts[k].AddStep(next.steps[k] * constant);
      next.is_needed |= next.steps[k] != 0;
    }
    if (next.is_needed || pending_update.is_needed) pending_update = next;
  }

  PCANET_NOINLINE void UpdateWeights(const SampleVisit& visit, Index part, Index n_parts) {
    if (visit.n_slices < n_parts || !pending_update.is_needed) return;
    if (!expanded.empty()) {
      const Index n_slices = visit.n_slices / n_parts;
      for (Index k = 0; k < n_slices; ++k)
        expanded[part * n_slices + k].DeferUpdate(pending_update.steps);
      return;
    }
    DispatchPart(visit, part, n_parts, [&](const auto w, const auto& row) PCANET_NOINLINE {
      w.AddScaledRow(row, pending_update.steps);
    });
  }

  PCANET_NOINLINE void ScoreSlice(const SampleVisit& visit, Index k, PartialScores<Real>& out) {
    out = {};
    if (!expanded.empty()) {
      std::visit(
          [&](const auto& rows) {
            // A row with few nonzeros has wider slices than the dense array.
            const Index n = std::min<Index>(rows.CountSlices(visit.row_index), visit.n_slices);
            expanded[k].ExpandRow(rows.GetPart(visit.row_index, k * n / visit.n_slices, n));
          },
          *visit.rows);
      if (visit.is_first_visit) out.squared_norm = ComputeSquaredNorm(expanded[k].values());
      return expanded[k].Dot(visit.class_mask, out.scores);
    }
    DispatchPart(visit, k, visit.n_slices, [&](const auto w, const auto& row) PCANET_NOINLINE {
      if (visit.is_first_visit) out.squared_norm = ComputeSquaredNorm(row);
      w.Dot(row, visit.class_mask, out.scores);
    });
  }

  // Minimizes the dual objective over alpha for sample `sample_id` and class `k`, and returns y
  // times its change.
  Real UpdateAlpha(Index sample_id, int k, double score) {
    const bool is_regression = !problem.targets.empty();
    const bool positive = is_regression || problem.labels[sample_id] == first + k;
    const double cost = problem.sample_costs[sample_id] *
                        (positive ? problem.positive_costs : problem.negative_costs)[first + k];
    if (cost == 0) return 0;
    const double sign = positive ? 1 : -1, diagonal = problem.squared_hinge ? 0.5 / cost : 0;
    const Real upper_bound = Real(problem.squared_hinge ? kInfinity : cost);
    Real& alpha = alphas[sample_id * count + k];
    const Real lower_bound = Real(is_regression ? -kInfinity : 0);
    const double target =
        is_regression ? problem.targets[sample_id * problem.positive_costs.size() + first + k] : 1;
    const double gradient = sign * score - target + diagonal * alpha;
    ClassProgress& state = progress[k];
    const bool at_lower_bound = alpha == lower_bound && gradient > 0,
               at_upper_bound = alpha == upper_bound && gradient < 0;
    if ((at_lower_bound && gradient > state.shrink_above) ||
        (at_upper_bound && gradient < state.shrink_below)) {
      active[sample_id] &= ~(1 << k);
    }
    const double projected = at_lower_bound || at_upper_bound ? 0 : gradient;
    state.max_gradient = std::max(state.max_gradient, projected);
    state.min_gradient = std::min(state.min_gradient, projected);
    if (projected == 0) return 0;
    const Real previous_alpha = alpha;
    const double constant = problem.constant_feature;
    const double curvature =
        squared_norms[sample_id] + intercepts[k].step_fraction * constant * constant + diagonal;
    alpha = Real(std::clamp<double>(alpha - gradient / curvature, lower_bound, upper_bound));
    return Real(sign) * (alpha - previous_alpha);
  }

  // Sets each intercept's step fraction, in [0.1, 1], so that the constant feature adds a fifth of
  // the mean diagonal of the dual Hessian. Requires the squared norms from the first epoch.
  void SetInterceptStepFractions() {
    double norm_sum = 0, cost_sum = 0, n_samples = 0;
    for (size_t i = 0; i < squared_norms.size(); ++i) {
      if (squared_norms[i] >= 0)
        norm_sum += squared_norms[i], cost_sum += problem.sample_costs[i], ++n_samples;
    }
    const double constant = problem.constant_feature;
    for (Index k = 0; k < count; ++k) {
      const double diagonal = 0.5 * n_samples / (cost_sum * problem.negative_costs[first + k]);
      const double step_fraction = 0.2 * (norm_sum / n_samples + diagonal) / (constant * constant);
      intercepts[k].step_fraction = step_fraction < 1 ? std::max(step_fraction, 0.1) : 1;
    }
  }

  const SvmProblem& problem;
  const Index first, count, width, pitch;
  Buffer<Real> weights, alphas;
  // The slices of the current row, or empty if rows are not expanded.
  std::vector<ExpandedRow<Real>> expanded;
  // For each sample, a bit mask of the classes whose active set contains it.
  std::vector<uint16_t> active;
  std::vector<Real> squared_norms;  // |x|^2, or -1 before the first visit
  alignas(64) ClassProgress progress[kMaxClasses];
  Intercept intercepts[kMaxClasses];

  // The data that threads exchange when they split a row.
  PartialScores<Real> part_scores[kMaxSlices];
  struct alignas(64) WeightUpdate {
    Real steps[kMaxClasses];
    bool is_needed;
  } pending_update = {};
};

}  // namespace pcanet
