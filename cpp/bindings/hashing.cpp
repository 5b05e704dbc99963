// Bindings for PCANet: patch scatter matrices, code maps and features.
#include "images.hpp"
#include "kernels/hashing/color_histograms.hpp"
#include "kernels/hashing/features.hpp"
#include "kernels/hashing/patch_scatter.hpp"
#include "kernels/histogram/binary_hash.hpp"

namespace pcanet {
namespace {

HashNetwork MakeNetwork(const std::vector<Array<double>>& filters, Padding padding,
                        std::optional<Pooling> pooling) {
  Require(!pooling || pooling->window == pooling->stride,
          "the pooling stride must equal the pooling window");
  HashNetwork network = {{}, padding, pooling};
  double n_maps = 1;
  for (const Array<double>& bank : filters) {
    const TensorShape shape = GetTensorShape(bank);
    Require(
        shape.count > 0 && (network.banks.empty() || shape.channels == 1),
        "each filter bank must have at least one filter, and one channel after the first stage");
    Require((n_maps *= double(shape.count)) <= INT32_MAX,
            "the product of the stages' filter counts must be below 2^31");
    network.banks.emplace_back(bank.data(), shape);
  }
  // StripHash is not used for a first stage, where an offset in the pixels would make every sign
  // uncertain.
  if (filters.size() > 1 && StripBank::IsProfitable(network.banks.back().shape)) {
    network.strips.emplace(filters.back().data(), network.banks.back().shape);
  }
  return network;
}

// Returns the size of the input maps of `stage`, after checking that `images` fit `network`.
Size ValidateInputSize(const HashNetwork& network, const ImageBatch& images, Index stage) {
  Require(network.banks.empty() || network.banks[0].shape.channels == images.channels,
          "the first filter bank and the images must have the same number of channels");
  const Size size = network.GetInputSize(images.size, stage);
  Require(size.area() > 0, "the images are too small: pooling reduces their height or width to 0");
  return size;
}

Size ValidateCodeSize(const HashNetwork& network, const ImageBatch& images, Index code_bits) {
  Require(!network.banks.empty() && network.banks.back().shape.count <= code_bits,
          "the last stage must exist, and have at most one filter for each bit of the codes");
  return ValidateInputSize(network, images, network.last_stage());
}

void PyAddPatchScatter(const HashNetwork& network, py::array batch, Pair patch_size,
                       Array<double> out, int n_threads) {
  const ImageBatch images = ToImageBatch(batch);
  const Size patch = ToSize(patch_size);
  RequireFits(patch, ValidateInputSize(network, images, std::ssize(network.banks)));
  const Index dimension = (network.banks.empty() ? images.channels : 1) * patch.area();
  RequireShape(out, {dimension, dimension});
  double* scatter = out.mutable_data();
  RunWithoutGil([&] { AddPatchScatter(network, images, patch, scatter, n_threads); });
}

template <class Code>
void PyComputeCodeMaps(const HashNetwork& network, py::array batch, Array<Code> out,
                       int n_threads) {
  const ImageBatch images = ToImageBatch(batch);
  const Size size = ValidateCodeSize(network, images, 8 * sizeof(Code));
  RequireShape(
      out, {images.count, network.CountInputMaps(network.last_stage()), size.height, size.width});
  Code* codes = out.mutable_data();
  RunWithoutGil([&] { ComputeCodeMaps(network, images, codes, n_threads); });
}

void PyComputeLastResponses(const HashNetwork& network, py::array batch, Array<float> out) {
  const ImageBatch images = ToImageBatch(batch);
  Require(images.count == 1, "batch must contain exactly one image");
  const Size size = ValidateCodeSize(network, images, kMaxCodeBits);
  RequireShape(out, {network.CountInputMaps(network.last_stage()), network.banks.back().shape.count,
                     size.height, size.width});
  float* responses = out.mutable_data();
  RunWithoutGil([&] { ComputeLastResponses(network, images.GetView(0, 1), responses); });
}

ColorBins MakeColorBins(std::vector<double> ranges, Index n_bins) {
  Require(ranges.empty() || (0 < n_bins && n_bins <= 256),
          "n_bins of the color histograms must be in [1, 256]");
  return {std::move(ranges), n_bins};
}

HistogramLayout MakeLayout(const BlockGrid& grid, Index code_bits,
                           const std::vector<std::array<Index, 4>>& cells) {
  Require(0 < code_bits && code_bits <= kMaxCodeBits, "code_bits must be in [1, 16]");
  HistogramLayout layout = {grid, Index{1} << code_bits, {}};
  for (const auto [top, bottom, left, right] : cells) {
    Require(0 <= top && top <= bottom && bottom <= grid.count().height && 0 <= left &&
                left <= right && right <= grid.count().width,
            "each pyramid cell must be a (top, bottom, left, right) range within the block grid");
    layout.cells.push_back({top, bottom, left, right});
  }
  const Index histograms_per_row = layout.has_pyramid() ? std::ssize(cells) : grid.count().width;
  Require(histograms_per_row * layout.n_bins <= Index{1} << 32,
          "a row of blocks, or a pyramid, may have at most 2^32 bins; use larger blocks or fewer "
          "levels");
  return layout;
}

void ValidateFeatureOutput(const HashNetwork& network, const ImageBatch& images,
                           const HistogramLayout& layout, const Array<int64_t>& indptr) {
  Require(ValidateCodeSize(network, images, kMaxCodeBits) == layout.grid.map &&
              layout.n_bins == Index{1} << network.banks.back().shape.count,
          "layout must match the size of the code maps and the last stage's filter count");
  RequireShape(indptr, {images.count + 1});
  Require(indptr.at(0) >= 0, "indptr[0] must be non-negative");
}

template <class Column>
void PyExtractFeatures(const HashNetwork& network, py::array batch, const HistogramLayout& layout,
                       const ColorBins& color, Norm norm, int n_threads, Array<float> data,
                       Array<Column> indices, Array<int64_t> indptr) {
  const ImageBatch images = ToImageBatch(batch);
  ValidateFeatureOutput(network, images, layout, indptr);
  if (color.n_columns() > 0) {
    Require(color.n_axes() == CountColorAxes(images.channels),
            "the color bins must have one (minimum, maximum) range for each color axis");
    Require(images.size.area() <= INT32_MAX,
            "color histograms require images of fewer than 2^31 pixels");
  }
  RequireShape(indices, {data.size()});
  const CsrOutput<Column> output = {data.mutable_data(), indices.mutable_data(), data.size(),
                                    indptr.mutable_data()};
  RunWithoutGil(
      [&] { ExtractFeatures(network, images, {layout, color, norm}, output, n_threads); });
}

bool CanPack(const HistogramLayout& layout, const ColorBins& color) {
  return FeatureLayout{layout, color, Norm::kCounts}.CanBePacked();
}

void PyExtractPacked(const HashNetwork& network, py::array batch, const HistogramLayout& layout,
                     const ColorBins& color, Norm norm, int n_threads, Array<uint16_t> entries,
                     Array<float> scales, Array<int64_t> indptr) {
  const ImageBatch images = ToImageBatch(batch);
  ValidateFeatureOutput(network, images, layout, indptr);
  RequireShape(scales, {images.count});
  Require(CanPack(layout, color),
          "the packed format requires at most 256 bins, blocks of fewer than 128 pixels, "
          "no empty pyramid cell and no color histograms");
  const PackedOutput output = {entries.mutable_data(), scales.mutable_data(), entries.size(),
                               indptr.mutable_data()};
  RunWithoutGil(
      [&] { ExtractFeatures(network, images, {layout, color, norm}, output, n_threads); });
}

void PyComputeColorAxes(py::array batch, Array<float> out) {
  const ImageBatch images = ToImageBatch(batch);
  RequireShape(
      out, {images.count, CountColorAxes(images.channels), images.size.height, images.size.width});
  float* axes = out.mutable_data();
  RunWithoutGil([&] { ComputeColorAxes(images, axes); });
}

template <class Column>
void BindExtractFeatures(py::module_& module) {
  DefineWithoutConversion(module, "extract_features", PyExtractFeatures<Column>, "network", "batch",
                          "layout", "color", "norm", "n_threads", "data", "indices", "indptr");
}

}  // namespace

void BindHashing(py::module_& module) {
  py::enum_<Padding>(module, "Padding", py::module_local())
      .value("zeros", Padding::kZeros)
      .value("edge", Padding::kEdge);
  py::class_<HashNetwork>(module, "HashNetwork", py::module_local())
      .def(py::init(&MakeNetwork), "banks"_a, "padding"_a, "pooling"_a)
      .def(
          "get_input_size",
          [](const HashNetwork& network, Pair image, Index stage) {
            return ToPair(network.GetInputSize(ToSize(image), stage));
          },
          "image"_a, "stage"_a);
  py::class_<ColorBins>(module, "ColorBins", py::module_local())
      .def(py::init(&MakeColorBins), "ranges"_a, "n_bins"_a);
  py::class_<HistogramLayout>(module, "HistogramLayout", py::module_local())
      .def(py::init(&MakeLayout), "grid"_a, "code_bits"_a, "cells"_a)
      .def_property_readonly("columns_per_map", &HistogramLayout::columns_per_map)
      .def_property_readonly("max_nonzeros_per_map", [](const HistogramLayout& layout) {
        return layout.GetMaxNonzeros(layout.grid.count().height);
      });
  py::enum_<Norm>(module, "Norm", py::module_local())
      .value("counts", Norm::kCounts)
      .value("hellinger", Norm::kHellinger)
      .value("paper", Norm::kPaper);
  py::register_local_exception<OutputCapacityError>(module, "OutputCapacityError",
                                                    PyExc_MemoryError);
  DefineWithoutConversion(module, "add_patch_scatter", PyAddPatchScatter, "network", "batch",
                          "patch", "out", "n_threads");
  DefineWithoutConversion(module, "hash_maps", PyComputeCodeMaps<uint8_t>, "network", "batch",
                          "out", "n_threads");
  DefineWithoutConversion(module, "hash_maps", PyComputeCodeMaps<uint16_t>, "network", "batch",
                          "out", "n_threads");
  DefineWithoutConversion(module, "compute_last_responses", PyComputeLastResponses, "network",
                          "batch", "out");
  BindExtractFeatures<int32_t>(module);
  BindExtractFeatures<int64_t>(module);
  DefineWithoutConversion(module, "can_pack", CanPack, "layout", "color");
  DefineWithoutConversion(module, "extract_packed", PyExtractPacked, "network", "batch", "layout",
                          "color", "norm", "n_threads", "entries", "scales", "indptr");
  DefineWithoutConversion(module, "count_color_axes", CountColorAxes, "channels");
  DefineWithoutConversion(module, "compute_color_axes", PyComputeColorAxes, "batch", "out");
}

}  // namespace pcanet
