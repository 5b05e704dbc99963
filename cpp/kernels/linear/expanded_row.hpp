// A sparse row with many nonzeros, expanded to a dense array. Its dot products are then vectorized,
// and read only the weights of the active classes.
#pragma once

#include "kernels/base/buffer.hpp"
#include "weights.hpp"

namespace pcanet {

template <class Real>
class alignas(64) ExpandedRow {
 public:
  // Covers columns [first, end) of the rows and of `weights`.
  ExpandedRow(WeightsByClass<Real> weights, Index first, Index end)
      : weights_(weights),
        first_(first),
        size_(end - first),
        values_(size_),
        deferred_values_(size_),
        deferred_steps_(weights.n_classes) {}

  // Expands `row`, whose column indices must be strictly increasing. Other columns than this
  // object's are skipped.
  template <class Row>
  void ExpandRow(const Row& row) {
    const Index first = first_;
    Real* const values = values_.data();
    Index n_zeroed = 0;  // zeroed incrementally, so that both writes hit the cache
    row.ForEachChunk([&](const auto chunk) PCANET_INLINE {
      Index begin = 0, end = chunk.size;
      while (begin < end && chunk.column(begin) < first) ++begin;
      while (begin < end && chunk.column(end - 1) >= first + size_) --end;
      if (begin == end) return;
      const Index n_required = chunk.column(end - 1) - first + 1;
      std::fill(values + std::exchange(n_zeroed, n_required), values + n_required, 0);
#pragma GCC unroll 4
      for (Index j = begin; j < end; ++j) values[chunk.column(j) - first] = Real(chunk.values[j]);
    });
    std::fill(values + n_zeroed, values + size_, 0);
  }

  DenseRow<Real> values() const { return {values_.data(), first_, size_}; }

  // Computes the dot products of the classes in the bit mask `classes`. Any deferred update is
  // applied first, in the same pass over the weights.
  void Dot(uint16_t classes, Real* out) {
    std::fill_n(out, weights_.n_classes, 0);
    for (Index start = 0; start < size_; start += kChunkSize) {
      const Index size = std::min(kChunkSize, size_ - start);
      for (Index k = 0; k < weights_.n_classes; ++k) {
        const WeightsByClass<Real> class_weights = {weights_.data + k * weights_.pitch, 0, 1};
        Real partial_sum = 0;
        class_weights.AddScaledRow(DenseRow<Real>{&deferred_values_[start], first_ + start, size},
                                   &deferred_steps_[k]);
        class_weights.Dot(DenseRow<Real>{&values_[start], first_ + start, size}, classes >> k & 1,
                          &partial_sum);
        out[k] += partial_sum;
      }
    }
    std::fill_n(deferred_steps_.data(), weights_.n_classes, 0);
  }

  // Schedules weights[k] += steps[k] * row, which the next Dot or ApplyDeferredUpdate applies. Call
  // it after Dot.
  void DeferUpdate(const Real* steps) {
    std::swap(values_, deferred_values_);
    std::copy_n(steps, weights_.n_classes, deferred_steps_.data());
  }

  void ApplyDeferredUpdate() {
    weights_.AddScaledRow(DenseRow<Real>{deferred_values_.data(), first_, size_},
                          deferred_steps_.data());
  }

 private:
  static constexpr Index kChunkSize = 2048;  // values that stay in cache across all classes

  const WeightsByClass<Real> weights_;
  const Index first_, size_;
  Buffer<Real> values_, deferred_values_, deferred_steps_;
};

}  // namespace pcanet
