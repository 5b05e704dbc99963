#include "cnn_layers.hpp"

#include <optional>

#include "kernels/convolution/quad_correlation.hpp"
#include "kernels/gemm/register_tile.hpp"
#include "kernels/simd/vector_math.hpp"

namespace pcanet {
namespace {

// Converts `gradient` in place from the layer's output to its pre-activations, and computes
// `bias_gradient`.
void BackpropagateActivation(const LayerPlan& plan, const float* output, float* gradient,
                             float* bias_gradient) {
  const Index plane = plan.output.size.area() * kImagesPerGroup;
  const Activation activation = plan.activation;
  for (Index unit = 0; unit < plan.output.channels; ++unit) {
    FloatVec total = {};
    for (Index i = unit * plane; i < (unit + 1) * plane; i += kImagesPerGroup) {
      const FloatVec y = Load(output + i);
      FloatVec delta = Load(gradient + i);
      if (activation == Activation::kRelu) delta = y > 0 ? delta : FloatVec{};
      if (activation == Activation::kSigmoid) delta *= y * (1 - y);
      Store(gradient + i, delta);
      total += delta;
    }
    bias_gradient[unit] = SumLanes(total);
  }
}

// Copies `window` of each channel to `padded`, with zeros where it extends past the maps.
const float* PadWithZeros(const float* values, ActivationShape shape, Region window,
                          Buffer<float>& padded) {
  const Index pitch = window.width() * kImagesPerGroup, plane = window.height() * pitch;
  float* out = padded.ReserveZeroed(shape.channels * plane);  // the borders stay 0 between calls
  for (Index c = 0; c < shape.channels; ++c) {
    for (Index y = 0; y < shape.size.height; ++y, values += shape.size.width * kImagesPerGroup) {
      std::copy_n(values, shape.size.width * kImagesPerGroup,
                  out + c * plane + (y - window.top) * pitch - window.left * kImagesPerGroup);
    }
  }
  return out;
}

// A convolution followed by a ReLU.
class ConvolutionLayer : public Layer {
 public:
  explicit ConvolutionLayer(const LayerPlan& plan)
      : plan_(plan),
        source_(plan.input.size == plan.output.size
                    ? Region::FromSize(plan.input.size).PadForPatch(plan.window)
                    : Region::FromSize(plan.input.size)),
        pitch_(source_.width() * kImagesPerGroup),
        length_(plan.output.size.width * kImagesPerGroup),
        plane_(plan.output.size.height * length_),
        offsets_(MakeWindowOffsets(plan.input.channels, source_.height() * pitch_,
                                   plan.window.height, pitch_, plan.window.width, kImagesPerGroup)),
        output_(plan.output.channels * plane_) {
    const TensorShape bank = {plan.output.channels, plan.input.channels, plan.window};
    if (QuadCorrelation::IsProfitable(bank)) quad_correlation_.emplace(bank, source_.size());
  }

  const float* Forward(const float* parameters, const float* input, PassOptions) override {
    input_ = source_.size() == plan_.input.size
                 ? input
                 : PadWithZeros(input, plan_.input, source_, padded_input_);
    const Index n_filters = plan_.output.channels, plane = plane_;
    const float* biases = parameters + plan_.fan_in() * n_filters;
    float* out = output_.data();
    if (quad_correlation_) {
      quad_correlation_->CorrelateAndRectify(parameters, input_, out);
      return out;
    }
    Correlate(input_, {plan_.output.size.height, length_, pitch_, length_},
              Taps<float>{offsets_.data(), parameters, plan_.fan_in(), n_filters}, 0, n_filters,
              [=](Index filter, Index offset, Index, FloatVec sums) PCANET_INLINE {
                Store(out + filter * plane + offset, Max(FloatVec{}, sums + biases[filter]));
              });
    return out;
  }

  void Backward(const float* parameters, float* deltas, float* gradient,
                float* input_gradient) override {
    const Index n_weights = plan_.fan_in() * plan_.output.channels,
                output_height = plan_.output.size.height;
    BackpropagateActivation(plan_, output_.data(), deltas, gradient + n_weights);
    std::fill_n(gradient, n_weights, 0.f);
    // Every tap reads all deltas, so they are processed in bands of rows that fit the cache.
    const Index band_height = CeilDiv(output_height, CeilDiv(output_height * length_, 8192));
    for (Index top = 0; top < output_height; top += band_height) {
      ForEachFilterGroup(0, plan_.output.channels, [&]<int kFilters>(Index first) {
        AddWeightGradient<kFilters>(deltas, first, top, std::min(top + band_height, output_height),
                                    gradient);
      });
    }
    if (input_gradient) ComputeInputGradient(parameters, deltas, input_gradient);
  }

 private:
  // Adds input[position + tap] * deltas[filter][position], summed over rows [top, bottom) and all
  // lanes, to gradient[tap][filter].
  template <int kFilters>
  PCANET_NOINLINE void AddWeightGradient(const float* deltas, Index first, Index top, Index bottom,
                                         float* gradient) const {
    const Index n_taps = plan_.fan_in(), length = length_, pitch = pitch_,
                n_filters = plan_.output.channels;
    for (Index tap = 0; tap < n_taps; tap += kTilePositions) {
      const float *left[kTilePositions], *right[kFilters];
      RegisterTile<float, kFilters> tile;
      for (Index y = top; y < bottom; ++y) {
        for (int p = 0; p < kTilePositions; ++p)
          left[p] = input_ + offsets_[std::min(tap + p, n_taps - 1)] + y * pitch;
        for (int f = 0; f < kFilters; ++f) right[f] = deltas + (first + f) * plane_ + y * length;
        Index x = 0;
        do {
          tile.AddProducts(left, x, right, x);
        } while ((x += kImagesPerGroup) < length);
      }
      tile.ForEach([&](int p, int f) PCANET_INLINE {
        if (tap + p < n_taps)
          gradient[(tap + p) * n_filters + first + f] += SumLanes(tile.sums[p][f]);
      });
    }
  }

  // Correlates the deltas with the flipped kernels. Taps are ordered (row, filter, column), so each
  // row of the result skips the kernel rows that would read only padding.
  void ComputeInputGradient(const float* weights, const float* deltas, float* out) {
    const auto [kernel_height, kernel_width] = plan_.window;
    const Index n_channels = plan_.input.channels, n_filters = plan_.output.channels,
                output_height = plan_.output.size.height;
    const Index left = -source_.left - (kernel_width - 1),
                width = plan_.input.size.width + kernel_width - 1;
    const float* padded =
        PadWithZeros(deltas, plan_.output, {0, output_height, left, left + width}, padded_deltas_);
    const Index pitch = width * kImagesPerGroup, taps_per_row = n_filters * kernel_width;
    if (flipped_offsets_.empty())
      flipped_offsets_ = MakeWindowOffsets(kernel_height, pitch, n_filters, output_height * pitch,
                                           kernel_width, kImagesPerGroup);
    float* flipped = flipped_.AllocateUninitialized(plan_.fan_in() * n_filters);
    for (Index i = kernel_height - 1; i >= 0; --i) {
      for (Index filter = 0; filter < n_filters; ++filter) {
        for (Index j = kernel_width - 1; j >= 0; --j) {
          for (Index c = 0; c < n_channels; ++c)
            *flipped++ = weights[((c * kernel_height + i) * kernel_width + j) * n_filters + filter];
        }
      }
    }
    const Index length = plan_.input.size.width * kImagesPerGroup,
                plane = plan_.input.size.height * length;
    for (Index y = 0; y < plan_.input.size.height; ++y, out += length) {
      const Index top =
          y - source_.top - (kernel_height - 1);  // the row of deltas under the first taps
      const Index skipped_rows = std::max<Index>(0, -top),
                  used_rows = std::min(kernel_height, output_height - top) - skipped_rows;
      const Taps<float> taps = {flipped_offsets_.data(),
                                &flipped_[skipped_rows * taps_per_row * n_channels],
                                used_rows * taps_per_row, n_channels};
      Correlate(padded + (top + skipped_rows) * pitch, {1, length, 0, 0}, taps, 0, n_channels,
                [=](Index channel, Index offset, Index, FloatVec sums)
                    PCANET_INLINE { Store(out + channel * plane + offset, sums); });
    }
  }

  const LayerPlan& plan_;
  const Region source_;  // the input with its padding
  const Index pitch_, length_, plane_;
  const std::vector<Index> offsets_;
  std::vector<Index> flipped_offsets_;
  std::optional<QuadCorrelation> quad_correlation_;
  const float* input_ = nullptr;
  Buffer<float> output_, padded_input_, padded_deltas_, flipped_;
};

class PoolingLayer : public Layer {
 public:
  explicit PoolingLayer(const LayerPlan& plan)
      : plan_(plan),
        pooling_(plan.pooling),
        block_pooler_(pooling_),
        offsets_(MakeWindowOffsets(1, 0, plan.window.height,
                                   plan.input.size.width * kImagesPerGroup, plan.window.width,
                                   kImagesPerGroup)),
        corners_(MakeWindowOffsets(plan.input.channels, plan.input.size.area() * kImagesPerGroup,
                                   plan.output.size.height,
                                   plan.window.height * plan.input.size.width * kImagesPerGroup,
                                   plan.output.size.width, plan.window.width * kImagesPerGroup)),
        output_(plan.output.count() * kImagesPerGroup) {}

  const float* Forward(const float*, const float* input, PassOptions pass) override {
    pooling_.training = pass.training, pooling_.seed = pass.seed;
    float* derivatives = pass.training
                             ? derivatives_.AllocateUninitialized(
                                   plan_.output.count() * plan_.window.area() * kImagesPerGroup)
                             : nullptr;
    block_pooler_.capacity() == 1 ? PoolChunks<1>(input, derivatives)
                                  : PoolChunks<kImagesPerGroup>(input, derivatives);
    return output_.data();
  }

  void Backward(const float*, float* deltas, float*, float* input_gradient) override {
    if (!input_gradient) return;
    if (plan_.output.count() * plan_.window.area() < plan_.input.count()) {
      std::fill_n(input_gradient, plan_.input.count() * kImagesPerGroup, 0.f);
    }
    const float* derivatives = derivatives_.data();
    const Index *offsets = offsets_.data(), area = std::ssize(offsets_);
    for (const Index corner : corners_) {
      const FloatVec delta = Load(deltas);
      for (Index e = 0; e < area; ++e, derivatives += kImagesPerGroup)
        Store(input_gradient + corner + offsets[e], delta * Load(derivatives));
      deltas += kImagesPerGroup;
    }
  }

 private:
  // Copies N lanes at a time. `derivatives` has shape (block, element, lane).
  template <Index N>
  void PoolChunks(const float* input, float* derivatives) {
    const Index total = plan_.output.count() * kImagesPerGroup, area = std::ssize(offsets_);
    const Index* corners = corners_.data();
    for (Index first = 0; first < total; first += block_pooler_.capacity()) {
      const Index count = std::min(block_pooler_.capacity(), total - first),
                  block = first / kImagesPerGroup, lane = first % kImagesPerGroup;
      for (Index e = 0; e < area; ++e) {
        const float* source = input + offsets_[e] + lane;
        float* elements = block_pooler_.elements(e);
        for (Index i = 0; i < count / N; ++i)
          Store(elements + i * N, Load<float, N>(source + corners[block + i]));
      }
      std::copy_n(block_pooler_.PoolBlocks(count, first, derivatives != nullptr), count,
                  &output_[first]);
      for (Index e = 0; derivatives && e < area; ++e) {
        const float* elements = block_pooler_.elements(e);
        float* target = derivatives + (block * area + e) * kImagesPerGroup + lane;
        for (Index i = 0; i < count / N; ++i)
          Store(target + i * area * kImagesPerGroup, Load<float, N>(elements + i * N));
      }
    }
  }

  const LayerPlan& plan_;
  Pooling pooling_;
  BlockPooler<float> block_pooler_;
  const std::vector<Index> offsets_, corners_;
  Buffer<float> output_, derivatives_;
};

// out[k] = sum over i of weights[i * input_step + k * output_step] in[i], lane by lane
void MultiplyDense(const float* weights, Index input_step, Index output_step, const float* in,
                   Index n_in, float* out, Index n_out) {
  const auto compute_units = [&]<int kCount>(Index first) PCANET_INLINE {
    FloatVec sums[kCount] = {};
    const float* row = weights + first * output_step;
    for (Index i = 0; i < n_in; ++i, row += input_step) {
      const FloatVec x = Load(in + i * kImagesPerGroup);
#pragma GCC unroll 8
      for (int k = 0; k < kCount; ++k) sums[k] = Fma(x, Broadcast(row[k * output_step]), sums[k]);
    }
#pragma GCC unroll 8
    for (int k = 0; k < kCount; ++k) Store(out + (first + k) * kImagesPerGroup, sums[k]);
  };
  Index first = 0;
  for (; first + 8 <= n_out; first += 8) compute_units.template operator()<8>(first);
  for (; first < n_out; ++first) compute_units.template operator()<1>(first);
}

class DenseLayer : public Layer {
 public:
  explicit DenseLayer(const LayerPlan& plan)
      : plan_(plan),
        n_in_(plan.fan_in()),
        n_out_(plan.output.channels),
        output_(n_out_ * kImagesPerGroup) {}

  const float* Forward(const float* parameters, const float* input, PassOptions) override {
    input_ = input;
    MultiplyDense(parameters, n_out_, 1, input, n_in_, output_.data(), n_out_);
    for (Index unit = 0; unit < n_out_; ++unit) {
      FloatVec y = Load(&output_[unit * kImagesPerGroup]) + parameters[n_in_ * n_out_ + unit];
      if (plan_.activation == Activation::kRelu) y = Max(FloatVec{}, y);
      if (plan_.activation == Activation::kSigmoid) y = Sigmoid(y);
      Store(&output_[unit * kImagesPerGroup], y);
    }
    return output_.data();
  }

  void Backward(const float* parameters, float* deltas, float* gradient,
                float* input_gradient) override {
    BackpropagateActivation(plan_, output_.data(), deltas, gradient + n_in_ * n_out_);
    // With one image per row, the sum over the images is a correlation whose taps are the images.
    const Index pitch = RoundUp(n_out_, kImagesPerGroup), n_out = n_out_;
    const std::vector<Index> images = MakeWindowOffsets(1, 0, 1, 0, kImagesPerGroup, pitch);
    const Taps<float> taps = {images.data(), TransposeToImageRows(input_, n_in_, n_in_, inputs_),
                              kImagesPerGroup, n_in_};
    Correlate(TransposeToImageRows(deltas, n_out, pitch, deltas_), {1, n_out, 0, 0}, taps, 0, n_in_,
              [=](Index input, Index unit, Index remaining, FloatVec sums)
                  PCANET_INLINE { StoreUpTo(gradient + input * n_out + unit, sums, remaining); });
    if (input_gradient) MultiplyDense(parameters, 1, n_out, deltas, n_out, input_gradient, n_in_);
  }

 private:
  static const float* TransposeToImageRows(const float* values, Index count, Index pitch,
                                           Buffer<float>& buffer) {
    float* out = buffer.ReserveZeroed(kImagesPerGroup * pitch);
    for (Index i = 0; i < count; ++i) {
      for (Index lane = 0; lane < kImagesPerGroup; ++lane)
        out[lane * pitch + i] = values[i * kImagesPerGroup + lane];
    }
    return out;
  }

  const LayerPlan& plan_;
  const Index n_in_, n_out_;
  const float* input_ = nullptr;
  Buffer<float> output_, inputs_, deltas_;
};

}  // namespace

std::unique_ptr<Layer> Layer::Create(const LayerPlan& plan) {
  if (plan.type == LayerType::kConvolution) return std::make_unique<ConvolutionLayer>(plan);
  if (plan.type == LayerType::kPooling) return std::make_unique<PoolingLayer>(plan);
  return std::make_unique<DenseLayer>(plan);
}

}  // namespace pcanet
