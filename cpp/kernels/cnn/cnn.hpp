// A small CNN: the forward pass, and the gradient of the loss over a batch.
#pragma once

#include <vector>

#include "kernels/base/image_views.hpp"
#include "kernels/base/parallel.hpp"
#include "layer_plan.hpp"

namespace pcanet {

// The cross-entropy of the softmax of the scores, or the squared error of their sigmoids.
enum class Loss { kCrossEntropy, kSquaredError };

struct CnnPlan {
  std::vector<LayerPlan> layers;      // the last is dense, with one score for each class
  std::vector<double> means, scales;  // each channel is standardized as (x - mean) / scale
  Loss loss;
  double label_smoothing;

  Index n_parameters() const;
};

struct BatchTotals {
  double loss = 0;
  Index n_correct = 0;

  void Add(const BatchTotals& other) {
    loss += other.loss;
    n_correct += other.n_correct;
  }
};

// Reuses each thread's scratch memory between calls, so it is not thread-safe.
class Cnn {
 public:
  Cnn(CnnPlan plan, int n_threads);
  ~Cnn();
  const CnnPlan plan;

  // Writes the output of layer `layer` to the (images.count, output values) array `out`.
  void Forward(const float* parameters, const ImageBatch& images, Index layer, float* out);

  // Returns the summed loss and the number of correct predictions, in inference mode.
  BatchTotals ComputeLoss(const float* parameters, const ImageBatch& images, const int32_t* labels);

  // Writes the gradient of the mean loss to `gradient`. The groups of images are summed in order,
  // so the result does not depend on the thread count.
  BatchTotals ComputeGradient(const float* parameters, const ImageBatch& images,
                              const int32_t* labels, uint64_t seed, float* gradient);

 private:
  class GroupWorker;
  const int n_threads_;
  PerThread<GroupWorker> workers_;
};

// Performs one step of Adam with decoupled weight decay (AdamW). `moments` holds the (2, count)
// first and second moment estimates, and `step` counts from 1.
void AdamStep(const float* gradient, Index count, Index step, float learning_rate,
              float weight_decay, float* moments, float* parameters, int n_threads);

}  // namespace pcanet
