// Bindings for the stateless operations. Python allocates each output after checking the memory
// limit.
#include "images.hpp"
#include "kernels/base/activations.hpp"
#include "kernels/base/magnitudes.hpp"
#include "kernels/base/resize.hpp"
#include "kernels/convolution/conv2d.hpp"
#include "kernels/convolution/im2col.hpp"
#include "kernels/histogram/binary_hash.hpp"
#include "kernels/histogram/block_histogram.hpp"

namespace pcanet {
namespace {

template <class T>
void PyIm2col(Array<T> x, Pair patch_size, Pair stride, bool remove_mean, Array<T> out,
              int n_threads) {
  const TensorShape shape = GetTensorShape(x);
  const Size patch = ToSize(patch_size), step = ToSize(stride);
  RequireFits(patch, shape.size);
  RequireShape(out, {shape.count, CountWindows(shape.size, patch, step).area(),
                     shape.channels * patch.area()});
  T* patches = out.mutable_data();
  RunWithoutGil([&] { Im2col(x.data(), shape, patch, step, remove_mean, patches, n_threads); });
}

template <class T>
void PyConv2d(Array<T> x, Array<T> filters, bool same, Array<T> out, int n_threads) {
  const TensorShape shape = GetTensorShape(x), bank = GetTensorShape(filters);
  Require(bank.channels == shape.channels, "filters and x must have the same number of channels");
  if (!same) RequireFits(bank.size, shape.size);
  const Size size = same ? shape.size : CountWindows(shape.size, bank.size);
  RequireShape(out, {shape.count, bank.count, size.height, size.width});
  T* responses = out.mutable_data();
  RunWithoutGil([&] { Conv2d(x.data(), shape, filters.data(), bank, same, responses, n_threads); });
}

template <class T, class Code>
void PyComputeBinaryHash(Array<T> responses, Array<Code> out, int n_threads) {
  const TensorShape shape = GetTensorShape(responses);
  Require(shape.channels <= Index(8 * sizeof(Code)),
          "the dtype of out must have at least one bit for each channel of responses");
  RequireShape(out, {shape.count, shape.size.height, shape.size.width});
  Code* codes = out.mutable_data();
  RunWithoutGil([&] { BinaryHash(responses.data(), shape, codes, n_threads); });
}

template <class Code>
void PyComputeBlockHistogram(Array<Code> codes, const BlockGrid& grid, Array<int32_t> out,
                             int n_threads) {
  const Index n_maps = codes.shape(0), n_bins = out.shape(3);
  RequireShape(codes, {n_maps, grid.map.height, grid.map.width});
  RequireShape(out, {n_maps, grid.count().height, grid.count().width, n_bins});
  int32_t* counts = out.mutable_data();
  RunWithoutGil([&] { BlockHistogram(codes.data(), n_maps, grid, n_bins, counts, n_threads); });
}

BlockGrid MakeBlockGrid(Pair map, Pair block, std::vector<Index> tops, std::vector<Index> lefts) {
  const auto are_valid_starts = [](const std::vector<Index>& starts, Index max_start) {
    return !starts.empty() && std::ranges::is_sorted(starts) && starts[0] >= 0 &&
           starts.back() <= max_start;
  };
  const BlockGrid grid = {ToSize(map), ToSize(block), std::move(tops), std::move(lefts)};
  Require(are_valid_starts(grid.tops, map.first - block.first) &&
              are_valid_starts(grid.lefts, map.second - block.second),
          "tops and lefts must be non-empty and sorted, and each block must lie inside the map");
  Require(grid.block.height <= INT32_MAX / grid.block.width,
          "a block may hold at most 2^31 - 1 pixels");
  return grid;
}

Array<double> PyComputePeakMagnitudes(py::array batch, int n_threads) {
  const ImageBatch images = ToImageBatch(batch);
  Array<double> out(images.count);
  double* peaks = out.mutable_data();
  RunWithoutGil([&] { ComputePeakMagnitudes(images, peaks, n_threads); });
  return out;
}

template <class Pixel>
void PyResizeImages(Array<Pixel> batch, bool is_lanczos, Array<Pixel> out, int n_threads) {
  const ImageBatch images = ToImageBatch(batch);
  const Size size = ToSize({out.shape(1), out.shape(2)});
  RequireShape(out, {images.count, size.height, size.width, images.channels});
  const auto kernel = is_lanczos ? ResamplingKernel::kLanczos3 : ResamplingKernel::kTriangle;
  Pixel* pixels = out.mutable_data();
  RunWithoutGil([&] {
    ResizeImages(batch.data(), {images.count, images.channels, images.size}, size, kernel, pixels,
                 n_threads);
  });
}

template <class T>
void PyApplySigmoid(Array<T> x) {
  T* values = x.mutable_data();
  RunWithoutGil([&] { ApplySigmoid(values, x.size()); });
}

void PyComputeSoftmax(Array<float> logits, Array<double> out) {
  const Size size = ToSize({logits.shape(0), logits.shape(1)});
  RequireShape(out, {size.height, size.width});
  double* probabilities = out.mutable_data();
  RunWithoutGil([&] { ComputeSoftmax(logits.data(), size.height, size.width, probabilities); });
}

template <class T>
void BindForType(py::module_& module) {
  if constexpr (std::is_integral_v<T>) {
    DefineWithoutConversion(module, "block_histogram", PyComputeBlockHistogram<T>, "codes", "grid",
                            "out", "n_threads");
  } else {
    DefineWithoutConversion(module, "apply_sigmoid", PyApplySigmoid<T>, "x");
    DefineWithoutConversion(module, "im2col", PyIm2col<T>, "x", "patch", "stride", "remove_mean",
                            "out", "n_threads");
    DefineWithoutConversion(module, "conv2d", PyConv2d<T>, "x", "filters", "same_padding", "out",
                            "n_threads");
  }
  DefineWithoutConversion(module, "binary_hash", PyComputeBinaryHash<T, uint8_t>, "responses",
                          "out", "n_threads");
  DefineWithoutConversion(module, "binary_hash", PyComputeBinaryHash<T, uint16_t>, "responses",
                          "out", "n_threads");
}

}  // namespace

void BindOps(py::module_& module) {
  py::class_<BlockGrid>(module, "BlockGrid", py::module_local())
      .def(py::init(&MakeBlockGrid), "map"_a, "block"_a, "tops"_a, "lefts"_a);
  BindForType<float>(module);
  BindForType<double>(module);
  BindForType<uint8_t>(module);
  BindForType<uint16_t>(module);
  DefineWithoutConversion(module, "resize_images", PyResizeImages<uint8_t>, "batch", "is_lanczos",
                          "out", "n_threads");
  DefineWithoutConversion(module, "resize_images", PyResizeImages<float>, "batch", "is_lanczos",
                          "out", "n_threads");
  DefineWithoutConversion(module, "compute_softmax", PyComputeSoftmax, "logits", "out");
  DefineWithoutConversion(module, "compute_peak_magnitudes", PyComputePeakMagnitudes, "batch",
                          "n_threads");
}

}  // namespace pcanet
