// Bindings for MomentNet, second-order pooling and the matrix square root.
#include "kernels/moments/moments.hpp"

#include "images.hpp"
#include "kernels/base/downscale.hpp"
#include "kernels/base/parallel.hpp"
#include "kernels/matrices/second_order.hpp"

namespace pcanet {
namespace {

constexpr Index kMaxMomentStages = 12, kMaxCellsPerSide = 64;

RootAccuracy MakeRootAccuracy(double min_root, double tolerance) {
  Require(1e-12 <= min_root && min_root <= 1 && tolerance >= 1e-15,
          "the minimum root must be in [1e-12, 1], and tolerance at least 1e-15");
  return {min_root, tolerance};
}

BandTransform MakeBandTransform(std::vector<double> offsets, std::vector<double> scales,
                                const std::optional<Array<double>>& projection, Index channels) {
  const Index n_bands = std::ssize(offsets);
  Require(scales.size() == offsets.size() && (projection || n_bands == channels),
          "offsets and scales must have one value for each band, and without a projection "
          "the first filter bank must have one channel for each band");
  BandTransform bands = {std::move(offsets), std::move(scales), {}};
  if (!projection) return bands;
  RequireShape(*projection, {n_bands, channels});
  bands.SetProjection(projection->data(), channels);
  return bands;
}

// The int8 weights, the scales and the biases of a layer.
using LayerArrays = std::tuple<Array<int8_t>, std::vector<float>, std::vector<float>>;

QuantizedLayer MakeQuantizedLayer(const LayerArrays& arrays, TensorShape shape, Index n_parts,
                                  Index part_pitch) {
  const auto& [weights, scales, biases] = arrays;
  RequireShape(weights, {shape.count, shape.channels, shape.size.height, shape.size.width});
  Require(shape.count > 0 && std::ssize(scales) == shape.count && biases.size() == scales.size(),
          "a quantized layer must have one scale and one bias for each filter");
  return {weights.data(), shape, n_parts, part_pitch, scales, biases};
}

Quantization MakeQuantization(const std::vector<MomentStage>& stages, const double* first_bank,
                              float activation_scale,
                              const std::vector<std::pair<LayerArrays, LayerArrays>>& layers) {
  Require(layers.size() + 1 == stages.size(), "each stage after the first must have two layers");
  Require(2 <= activation_scale && activation_scale <= 254, "activation_scale must be in [2, 254]");
  const TensorShape first_shape = stages[0].bank.shape();
  const Index n_taps = first_shape.channels * first_shape.size.area();
  Quantization quantization = {activation_scale, {}, {}};
  for (Index tap = 0; tap < n_taps; ++tap) {
    for (Index f = 0; f < first_shape.count; ++f)
      quantization.first_filters.push_back(float(first_bank[f * n_taps + tap]));
  }
  for (size_t s = 1; s < stages.size(); ++s) {
    const auto& [projection, filters] = layers[s - 1];
    const TensorShape shape = stages[s].bank.shape();
    const Index rank = std::ssize(std::get<1>(projection));
    quantization.stages.push_back(
        {MakeQuantizedLayer(projection, {rank, shape.channels, {1, 1}}, 2,
                            stages[s - 1].n_padded_filters()),
         MakeQuantizedLayer(filters, {shape.count, rank, shape.size}, 1, RoundUp(rank, 4))});
  }
  return quantization;
}

std::unique_ptr<MomentNetwork> MakeMomentNetwork(
    std::vector<double> offsets, std::vector<double> scales,
    std::optional<Array<double>> projection, const std::vector<Array<double>>& banks,
    std::vector<std::vector<float>> biases, const std::vector<Index>& cells, Pooling pooling,
    RootAccuracy root, float contrast_floor, Index min_subsampled_area, double max_side,
    float activation_scale,
    const std::optional<std::vector<std::pair<LayerArrays, LayerArrays>>>& quantized_layers) {
  Require(max_side >= 1, "max_side must be at least 1");
  Require(!banks.empty() && std::ssize(banks) <= kMaxMomentStages &&
              biases.size() == banks.size() && cells.size() == banks.size(),
          "banks, biases and cells must have the same length, in [1, 12]");
  for (const Index side : {pooling.window.height, pooling.window.width}) {
    Require(2 <= side && side < kMaxPoolingWindow,
            "each side of the pooling window must be in [2, 8]");
  }
  std::vector<MomentStage> stages;
  for (size_t s = 0; s < banks.size(); ++s) {
    const TensorShape shape = GetTensorShape(banks[s]);
    Require(shape.count > 0 && std::ssize(biases[s]) == shape.count &&
                (s == 0 || shape.channels == 2 * stages.back().n_filters()),
            "each filter bank must have one bias for each filter, and twice as many channels as "
            "the previous stage has filters");
    Require(0 <= cells[s] && cells[s] <= kMaxCellsPerSide, "cells must be in [0, 64]");
    stages.emplace_back(banks[s].data(), shape, biases[s], cells[s]);
  }
  BandTransform bands =
      MakeBandTransform(offsets, scales, projection, stages[0].bank.shape().channels);
  std::optional<Quantization> quantization;
  if (quantized_layers) {
    Require(pooling.method == PoolMethod::kMean, "a quantized network must have mean pooling");
    quantization = MakeQuantization(stages, banks[0].data(), activation_scale, *quantized_layers);
  }
  return std::make_unique<MomentNetwork>(MomentNetwork{std::move(bands), std::move(stages), pooling,
                                                       root, contrast_floor, min_subsampled_area,
                                                       max_side, std::move(quantization)});
}

ImageBatch ValidateMomentImages(const MomentNetwork& network, const py::array& batch,
                                double scale) {
  Require(0 < scale && scale <= 1, "scale must be in (0, 1]");
  const ImageBatch images = ToImageBatch(batch);
  Require(images.channels == std::ssize(network.bands.offsets),
          "the images must have as many channels as the network has bands");
  return images;
}

FeatureEncoder MakeFeatureEncoder(Index n_entries, const std::vector<Array<int32_t>>& orbits,
                                  bool average_orbits, const Array<float>& centers,
                                  const Array<float>& gains) {
  FeatureEncoder encoder = {n_entries, {}, average_orbits, ToVector(centers), ToVector(gains)};
  for (const Array<int32_t>& indices : orbits) {
    Require(indices.ndim() == 2 && indices.shape(0) > 0,
            "each array of orbits must have shape (size, count), with size > 0");
    encoder.orbits.push_back({indices.shape(0), ToVector(indices)});
    const auto is_inside = [=](int32_t index) { return 0 <= index && index < n_entries; };
    Require(std::ranges::all_of(encoder.orbits.back().indices, is_inside),
            "the indices in orbits must be in [0, n_entries)");
  }
  Require(
      centers.size() == gains.size() && (gains.size() == 0 || gains.size() == encoder.n_columns()),
      "the centers and gains must both be empty, or both have n_columns values");
  return encoder;
}

void PyExtractMoments(const MomentNetwork& network, const FeatureEncoder& encoder,
                      const std::vector<py::array>& batches, double scale, Array<float> out,
                      int n_threads) {
  std::vector<ImageBatch> views;
  Index count = 0;
  for (const py::array& batch : batches) {
    views.push_back(ValidateMomentImages(network, batch, scale));
    count += views.back().count;
  }
  Require(encoder.n_entries == network.SumOverStages(&MomentStage::n_entries),
          "n_entries must equal the number of moments that the network computes");
  RequireShape(out, {count, encoder.n_columns()});
  float* features = out.mutable_data();
  RunWithoutGil([&] { ExtractMoments(network, encoder, views, scale, features, n_threads); });
}

void PyEncodeFeatures(const FeatureEncoder& encoder, Array<float> entries, Array<float> out,
                      int n_threads) {
  const Index count = entries.shape(0), n_columns = encoder.n_columns();
  RequireShape(entries, {count, encoder.n_entries});
  RequireShape(out, {count, n_columns});
  const float* entry_data = entries.data();
  float* features = out.mutable_data();
  RunWithoutGil([&] {
    ParallelFor(count, n_threads, [&](Index i, int) {
      encoder.EncodeFeatures(entry_data + i * encoder.n_entries, features + i * n_columns);
    });
  });
}

Array<float> PyComputeStageInputs(const MomentNetwork& network, py::array batch, double scale,
                                  Index stage, int n_threads) {
  const ImageBatch images = ValidateMomentImages(network, batch, scale);
  const Index channels = network.stages.at(stage).bank.shape().channels;
  const Size size = network.GetMapSize(network.GetWorkingSize(images.size, scale), stage);
  Array<float> out({images.count, size.height, size.width, channels});
  float* maps = out.mutable_data();
  RunWithoutGil([&] { ComputeStageInputs(network, images, scale, stage, maps, n_threads); });
  return out;
}

template <class T>
void PyDownscaleImages(py::array batch, Array<T> out, int n_threads) {
  const ImageBatch images = ToImageBatch(batch);
  const Size size = {out.shape(1), out.shape(2)};
  RequireShape(out, {images.count, size.height, size.width, images.channels});
  Require(size.area() > 0, "out must have at least one pixel");
  T* pixels = out.mutable_data();
  RunWithoutGil([&] { DownscaleImages(images, size, pixels, n_threads); });
}

template <class Pixel, class T>
void PySecondOrderPool(Array<Pixel> x, Pair cells, Array<T> out, int n_threads) {
  const TensorShape shape = GetTensorShape(x);
  const Size grid = ToSize(cells);
  RequireShape(out, {shape.count, grid.height, grid.width, shape.channels, shape.channels});
  T* moments = out.mutable_data();
  RunWithoutGil([&] { SecondOrderPool(x.data(), shape, grid, moments, n_threads); });
}

template <class T>
void PyComputeSquareRoots(Array<T> matrices, RootAccuracy accuracy, Array<T> out, int n_threads) {
  const Index count = matrices.shape(0), side = matrices.shape(1);
  RequireShape(matrices, {count, side, side});
  RequireShape(out, {count, side, side});
  T* roots = out.mutable_data();
  RunWithoutGil(
      [&] { ComputeSquareRoots(matrices.data(), count, side, accuracy, roots, n_threads); });
}

template <class Pixel, class T>
void BindSecondOrderPool(py::module_& module) {
  DefineWithoutConversion(module, "second_order_pool", PySecondOrderPool<Pixel, T>, "x", "cells",
                          "out", "n_threads");
}

template <class T>
void BindMatrixOps(py::module_& module) {
  BindSecondOrderPool<T, T>(module);
  DefineWithoutConversion(module, "downscale_images", PyDownscaleImages<T>, "batch", "out",
                          "n_threads");
  DefineWithoutConversion(module, "compute_square_roots", PyComputeSquareRoots<T>, "matrices",
                          "accuracy", "out", "n_threads");
}

}  // namespace

void BindMoments(py::module_& module) {
  py::class_<RootAccuracy>(module, "RootAccuracy", py::module_local())
      .def(py::init(&MakeRootAccuracy), "min_root"_a, "tolerance"_a);
  py::class_<MomentNetwork>(module, "MomentNetwork", py::module_local())
      .def(py::init(&MakeMomentNetwork), "offsets"_a, "scales"_a, "projection"_a, "banks"_a,
           "biases"_a, "cells"_a, "pooling"_a, "root"_a, "contrast_floor"_a,
           "min_subsampled_area"_a, "max_side"_a, "activation_scale"_a, "quantized_layers"_a);
  py::class_<FeatureEncoder>(module, "FeatureEncoder", py::module_local())
      .def(py::init(&MakeFeatureEncoder), "n_entries"_a, "orbits"_a, "average_orbits"_a,
           "centers"_a, "gains"_a)
      .def_property_readonly("n_columns", &FeatureEncoder::n_columns);
  DefineWithoutConversion(module, "extract_moments", PyExtractMoments, "network", "encoder",
                          "batches", "scale", "out", "n_threads");
  DefineWithoutConversion(module, "encode_features", PyEncodeFeatures, "encoder", "entries", "out",
                          "n_threads");
  DefineWithoutConversion(module, "compute_stage_inputs", PyComputeStageInputs, "network", "batch",
                          "scale", "stage", "n_threads");
  BindSecondOrderPool<uint8_t, float>(module);
  BindSecondOrderPool<uint16_t, float>(module);
  BindMatrixOps<float>(module);
  BindMatrixOps<double>(module);
}

}  // namespace pcanet
