#include "cnn.hpp"

#include "cnn_layers.hpp"
#include "kernels/simd/vector_math.hpp"
#include "small_batch.hpp"

namespace pcanet {

Index CnnPlan::n_parameters() const {
  Index count = 0;
  for (const LayerPlan& layer : layers) count += layer.n_parameters();
  return count;
}

// Runs the forward and backward passes on one group of kGroup images at a time.
class Cnn::GroupWorker {
 public:
  explicit GroupWorker(const CnnPlan& plan) : plan_(plan) {
    for (const LayerPlan& layer : plan.layers) {
      layers_.push_back(Layer::Create(layer));
      max_layer_size_ = std::max(max_layer_size_, layer.output.count() * kImagesPerGroup);
    }
  }

  const float* Forward(const float* parameters, const ImageBatch& images, Index first,
                       Index last_layer, PassOptions pass) {
    const float* values = StandardizeImages(images, first);
    for (Index i = 0; i <= last_layer; ++i) {
      values = layers_[i]->Forward(parameters, values, pass);
      parameters += plan_.layers[i].n_parameters();
      ++pass.seed;
    }
    return values;
  }

  // Sets `totals`, and the gradient of the loss with respect to the scores.
  void ComputeLoss(const float* parameters, const ImageBatch& images, Index first,
                   const int32_t* labels, PassOptions pass) {
    const float* scores = Forward(parameters, images, first, std::ssize(layers_) - 1, pass);
    ComputeLossAndDeltas(scores, labels + first, std::min(kImagesPerGroup, images.count - first),
                         images.count, deltas_[0].AllocateUninitialized(max_layer_size_));
  }

  void ComputeGroupGradient(const float* parameters, const ImageBatch& images, Index first,
                            const int32_t* labels, uint64_t seed) {
    const Index last = std::ssize(layers_) - 1;
    ComputeLoss(parameters, images, first, labels, {true, seed + uint64_t(first * (last + 1))});
    float *deltas = deltas_[0].data(),
          *input_deltas = deltas_[1].AllocateUninitialized(max_layer_size_);
    Index offset = plan_.n_parameters();
    gradient.AllocateUninitialized(offset);
    for (Index i = last; offset > 0; --i, std::swap(deltas, input_deltas)) {
      offset -= plan_.layers[i].n_parameters();
      layers_[i]->Backward(parameters + offset, deltas, &gradient[offset],
                           offset > 0 ? input_deltas : nullptr);
    }
  }

  Buffer<float> gradient;
  BatchTotals totals;

 private:
  // Returns the standardized images, one in each lane. Lanes past the last image repeat it.
  const float* StandardizeImages(const ImageBatch& images, Index first) {
    constexpr Index kChunkPixels = 256;
    const Index area = images.size.area(), channels = images.channels;
    const ImageBatch flattened = {images.data, images.type, images.count, {1, area}, channels};
    float* out = input_.AllocateUninitialized(channels * area * kImagesPerGroup);
    alignas(kVectorBytes) float scaled[kImagesPerGroup][kChunkPixels];
    double pixels[kChunkPixels] = {};
    for (Index start = 0; start < area; start += kChunkPixels) {
      const Index count = std::min(kChunkPixels, area - start);
      for (Index c = 0; c < channels; ++c) {
        const double mean = plan_.means[c], factor = 1 / plan_.scales[c];
        for (Index lane = 0; lane < kImagesPerGroup; ++lane) {
          flattened.GetView(std::min(first + lane, images.count - 1), 1)
              .ReadChannel(c, {0, 1, start, start + count}, pixels, 0);
          for (Index i = 0; i < kChunkPixels; ++i)
            scaled[lane][i] = float((pixels[i] - mean) * factor);
        }
        for (Index i = 0; i < count; i += kImagesPerGroup) {
          std::array<FloatVec, kImagesPerGroup> tile;
          for (Index lane = 0; lane < kImagesPerGroup; ++lane) tile[lane] = Load(&scaled[lane][i]);
          Transpose(tile);
          std::memcpy(out + (c * area + start + i) * kImagesPerGroup, &tile,
                      std::min(kImagesPerGroup, count - i) * sizeof(FloatVec));
        }
      }
    }
    return out;
  }

  // Sets `totals` from the first `count` lanes, and writes the gradient of their scores to
  // `deltas`.
  void ComputeLossAndDeltas(const float* scores, const int32_t* labels, Index count,
                            Index batch_size, float* deltas) {
    const Index n_classes = plan_.layers.back().output.channels;
    const auto load_score = [&](Index k) { return Load(scores + k * kImagesPerGroup); };
    Vec<int32_t> label = {}, predicted = {};
    std::memcpy(&label, labels, count * sizeof(int32_t));
    FloatVec max_score = load_score(0), sum = {}, loss = {};
    for (Index k = 1; k < n_classes; ++k) {
      predicted = load_score(k) > max_score ? Broadcast(int32_t(k)) : predicted;
      max_score = Max(load_score(k), max_score);
    }
    for (Index k = 0; k < n_classes; ++k) sum += Exp(load_score(k) - max_score);
    const FloatVec log_sum = Log2(sum) * std::numbers::ln2_v<float>;
    const FloatVec weight =
        Iota<float>() < float(count) ? Broadcast(1 / float(batch_size)) : FloatVec{};
    const bool is_squared = plan_.loss == Loss::kSquaredError;
    const auto smoothing = float(plan_.label_smoothing);
    for (Index k = 0; k < n_classes; ++k) {
      const FloatVec target = (label == int32_t(k) ? Broadcast(1 - smoothing) : FloatVec{}) +
                              smoothing / float(n_classes);
      const FloatVec log_p = load_score(k) - max_score - log_sum,
                     p = is_squared ? Sigmoid(load_score(k)) : Exp(log_p);
      loss += is_squared ? (p - target) * (p - target) / 2 : -target * log_p;
      Store(deltas + k * kImagesPerGroup,
            (p - target) * (is_squared ? p * (1 - p) * weight : weight));
    }
    totals = {};
    for (Index lane = 0; lane < count; ++lane) {
      totals.loss += loss[lane];
      totals.n_correct += predicted[lane] == label[lane];
    }
  }

  const CnnPlan& plan_;
  std::vector<std::unique_ptr<Layer>> layers_;
  Index max_layer_size_ = 0;
  Buffer<float> input_, deltas_[2];
};

Cnn::Cnn(CnnPlan cnn_plan, int n_threads)
    : plan(std::move(cnn_plan)), n_threads_(n_threads), workers_(n_threads, plan) {}
Cnn::~Cnn() = default;

void Cnn::Forward(const float* parameters, const ImageBatch& images, Index layer, float* out) {
  const Index size = plan.layers[layer].output.count();
  const double cycles = double(images.count * plan.layers[0].output.count()) * 8;
  const int n_threads = LimitThreadCount(cycles, n_threads_);
  if (const Index images_per_thread = CeilDiv(images.count, n_threads);
      0 < images_per_thread && images_per_thread <= kImagesPerGroup / 2) {
    const bool is_single_task = images_per_thread == images.count;
    return ParallelFor(CeilDiv(images.count, images_per_thread), n_threads, [&](Index part, int) {
      const ImageBatch subset =
          images.Slice(part * images_per_thread,
                       std::min(images_per_thread, images.count - part * images_per_thread));
      ForwardSmallBatch(plan, parameters, subset, layer, out + part * images_per_thread * size,
                        is_single_task ? n_threads : 1);
    });
  }
  ParallelFor(CeilDiv(images.count, kImagesPerGroup), n_threads_, [&](Index group, int thread) {
    const Index first = group * kImagesPerGroup;
    const float* values = workers_[thread].Forward(parameters, images, first, layer, {false, 0});
    for (Index lane = 0; lane < std::min(kImagesPerGroup, images.count - first); ++lane) {
      for (Index i = 0; i < size; ++i)
        out[(first + lane) * size + i] = values[i * kImagesPerGroup + lane];
    }
  });
}

BatchTotals Cnn::ComputeLoss(const float* parameters, const ImageBatch& images,
                             const int32_t* labels) {
  BatchTotals totals;
  ParallelInOrder(
      CeilDiv(images.count, kImagesPerGroup), n_threads_,
      [&](Index group, int thread) {
        workers_[thread].ComputeLoss(parameters, images, group * kImagesPerGroup, labels,
                                     {false, 0});
      },
      [&](Index, int thread) { totals.Add(workers_[thread].totals); });
  return totals;
}

BatchTotals Cnn::ComputeGradient(const float* parameters, const ImageBatch& images,
                                 const int32_t* labels, uint64_t seed, float* gradient) {
  const Index count = plan.n_parameters();
  BatchTotals totals;
  ParallelInOrder(
      CeilDiv(images.count, kImagesPerGroup), n_threads_,
      [&](Index group, int thread) {
        [[maybe_unused]] const FlushDenormals flush{};
        workers_[thread].ComputeGroupGradient(parameters, images, group * kImagesPerGroup, labels,
                                              seed);
      },
      [&](Index group, int thread) {
        const GroupWorker& worker = workers_[thread];
        const float* part = worker.gradient.data();
        if (group == 0) {
          std::copy_n(part, count, gradient);
        } else {
          std::transform(part, part + count, gradient, gradient, std::plus());
        }
        totals.Add(worker.totals);
      });
  return totals;
}

void AdamStep(const float* gradient, Index count, Index step, float learning_rate,
              float weight_decay, float* moments, float* parameters, int n_threads) {
  constexpr float kBeta1 = 0.9f, kBeta2 = 0.999f, kEpsilon = 1e-8f;
  const float mean_factor = learning_rate / (1 - std::pow(kBeta1, float(step)));
  const float square_factor = 1 / (1 - std::pow(kBeta2, float(step))),
              decay_factor = 1 - learning_rate * weight_decay;
  ParallelRanges(count, 2, n_threads, [=](Index begin, Index end, int) {
    [[maybe_unused]] const FlushDenormals flush{};
    float* __restrict means = moments;
    float* __restrict squares = moments + count;
    float* __restrict values = parameters;
    for (Index i = begin; i < end; ++i) {
      means[i] += (1 - kBeta1) * (gradient[i] - means[i]);
      squares[i] += (1 - kBeta2) * (gradient[i] * gradient[i] - squares[i]);
      values[i] = values[i] * decay_factor -
                  mean_factor * means[i] / (std::sqrt(squares[i] * square_factor) + kEpsilon);
    }
  });
}

}  // namespace pcanet
