#include "small_batch.hpp"

#include <span>

#include "cnn_layers.hpp"
#include "kernels/base/parallel.hpp"

namespace pcanet {
namespace {

// Describes `count` bands of feature maps, which start `step` rows apart.
struct LaneBands {
  ActivationShape map_shape;
  Region first;  // the first band, which may extend past the maps
  Index step, count;

  // Calls copy(index in the lanes, index in the planar images) for each value that is in both.
  template <class Copy>
  void ForEachValue(Index n_images, Copy copy) const {
    const Index left = std::max<Index>(first.left, 0),
                right = std::min(first.right, map_shape.size.width);
    for (Index c = 0; c < map_shape.channels; ++c) {
      for (Index y = 0; y < first.height(); ++y) {
        for (Index lane = 0; lane < n_images * count; ++lane) {
          const Index row = first.top + lane % count * step + y;
          if (row < 0 || row >= map_shape.size.height) continue;
          const Index lane_index =
              ((c * first.height() + y) * first.width() - first.left) * kImagesPerGroup + lane;
          const Index planar_index = lane / count * map_shape.count() +
                                     (c * map_shape.size.height + row) * map_shape.size.width;
          for (Index x = left; x < right; ++x)
            copy(lane_index + x * kImagesPerGroup, planar_index + x);
        }
      }
    }
  }
};

// Returns the number of outputs per part when an axis is split into `n_parts`. Before pooling, the
// length is even for a convolution, which computes 2x2 outputs at a time.
Index ComputePartLength(Index n_outputs, Index n_parts, Index pool_size, bool is_convolution) {
  const Index length = CeilDiv(n_outputs, n_parts);
  return is_convolution ? length + length * pool_size % 2 : length;
}

// Runs one layer, or a convolution and the pooling after it, on column range `part` of `n_parts`.
void ForwardColumnRange(std::span<const LayerPlan> layers, const float* parameters,
                        const float* input, Index n_images, Index part, Index n_parts,
                        float* output) {
  const LayerPlan &front = layers.front(), &back = layers.back();
  const bool is_convolution = front.type == LayerType::kConvolution;
  const Size pool_size = back.type == LayerType::kPooling ? back.window : Size{1, 1};
  const Index height = ComputePartLength(back.output.size.height, kImagesPerGroup / n_images,
                                         pool_size.height, is_convolution);
  const Index width =
      ComputePartLength(back.output.size.width, n_parts, pool_size.width, is_convolution);
  const Region output_region = {0, height, part * width, (part + 1) * width};
  if (output_region.left >= back.output.size.width) return;

  Region source = output_region.ScaleBy(pool_size);
  if (front.type == LayerType::kDense) source = Region::FromSize(front.input.size);
  if (is_convolution) {
    const bool is_same = front.input.size == front.output.size;
    source = is_same ? source.PadForPatch(front.window) : source.ExtendByPatch(front.window);
  }
  const Index count = CeilDiv(back.output.size.height, height);
  ActivationShape current_shape = {front.input.channels, source.size()};
  const Buffer<float> lanes(current_shape.count() * kImagesPerGroup);
  LaneBands{front.input, source, height * pool_size.height, count}.ForEachValue(
      n_images, [&](Index lane, Index planar_index) { lanes[lane] = input[planar_index]; });

  LayerPlan plans[2];
  std::unique_ptr<Layer> band_layers[2];
  const float* values = lanes.data();
  for (size_t i = 0; i < layers.size(); ++i) {
    plans[i] = layers[i];
    plans[i].input = current_shape;
    plans[i].output = current_shape =
        LayerPlan::Create(plans[i].type, current_shape, plans[i].output.channels, plans[i].window,
                          false)
            .output;
    band_layers[i] = Layer::Create(plans[i]);
    values = band_layers[i]->Forward(parameters, values, {false, 0});
  }
  LaneBands{back.output, output_region, height, count}.ForEachValue(
      n_images, [&](Index lane, Index planar_index) { output[planar_index] = values[lane]; });
}

// Writes the standardized images to `out` in planar layout. Each band of rows stays in cache while
// its channels are separated.
void StandardizeImages(const CnnPlan& plan, const ImageBatch& images, float* out, int n_threads) {
  const Index row_size = images.size.width * images.channels;
  const Index height = std::min(CeilDiv(1 << 13, row_size), images.size.height);
  const Index n_bands = CeilDiv(images.size.height, height);
  const auto standardize_bands = [&](Index begin, Index end, int) {
    std::vector<double> pixels(height * images.size.width + kImagesPerGroup);
    for (Index task = begin; task < end; ++task) {
      const Index i = task / n_bands, top = task % n_bands * height;
      const Region band = {top, std::min(top + height, images.size.height), 0, images.size.width};
      for (Index c = 0; c < images.channels; ++c) {
        images.GetView(i, 1).ReadChannel(c, band, pixels.data(), band.width());
        const double mean = plan.means[c], factor = 1 / plan.scales[c];
        float* values = out + (i * images.channels + c) * images.size.area() + top * band.width();
        for (Index j = 0; j < band.size().area(); ++j)
          values[j] = float((pixels[j] - mean) * factor);
      }
    }
  };
  ParallelRanges(images.count * n_bands, 2 * height * row_size, n_threads, standardize_bands);
}

}  // namespace

void ForwardSmallBatch(const CnnPlan& plan, const float* parameters, const ImageBatch& images,
                       Index last_layer, float* out, int n_threads) {
  std::vector<float> values(images.count * plan.layers[0].input.count());
  StandardizeImages(plan, images, values.data(), n_threads);
  for (auto layers = std::span(plan.layers).first(last_layer + 1); !layers.empty();) {
    const bool is_fused = layers.size() > 1 && layers[0].type == LayerType::kConvolution &&
                          layers[1].type == LayerType::kPooling;
    const auto step = layers.first(1 + is_fused);
    const double products =
        double(images.count * step[0].output.count()) * double(step[0].fan_in());
    const int n_parts = LimitThreadCount(products / kImagesPerGroup, n_threads);
    std::vector<float> output(images.count * step.back().output.count());
    ParallelFor(n_parts, n_parts, [&](Index part, int) {
      ForwardColumnRange(step, parameters, values.data(), images.count, part, n_parts,
                         output.data());
    });
    values = std::move(output);
    parameters += layers[0].n_parameters();
    layers = layers.subspan(1 + is_fused);
  }
  std::ranges::copy(values, out);
}

}  // namespace pcanet
