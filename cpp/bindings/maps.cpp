// Bindings for per-pixel features and class scores.
#include "images.hpp"
#include "kernels/maps/pixels.hpp"

namespace pcanet {
namespace {

constexpr Index kMaxLevels = 16;

std::unique_ptr<Pyramid> MakePyramid(const MomentNetwork& network,
                                     const Array<double>& intensity_filters,
                                     std::vector<float> intensity_biases, Index n_levels) {
  const Index channels = network.stages[0].bank.shape().channels;
  Require(!intensity_biases.empty(), "the intensity biases must not be empty");
  RequireShape(intensity_filters, {std::ssize(intensity_biases), channels, 1, 1});
  Require(std::max<Index>(2, std::ssize(network.stages)) <= n_levels && n_levels <= kMaxLevels,
          "n_levels must be in [max(2, number of stages), 16]");
  return std::make_unique<Pyramid>(
      network, ChannelsLastBank(intensity_filters.data(), GetTensorShape(intensity_filters)),
      std::move(intensity_biases), n_levels);
}

struct MaskedImage {
  MapView pixels;
  const uint8_t* valid_mask = nullptr;

  MaskedImage(const Pyramid& pyramid, const py::array& batch,
              const std::optional<Array<bool>>& mask) {
    const ImageBatch images = ToImageBatch(batch);
    Require(images.count == 1 && images.channels == std::ssize(pyramid.network().bands.offsets),
            "image must be a batch of one image with as many bands as the network");
    pixels = images.GetView(0, 1);
    if (!mask) return;
    RequireShape(*mask, {images.size.height, images.size.width});
    valid_mask = reinterpret_cast<const uint8_t*>(mask->data());
  }
};

void PyComputePixelFeatures(Pyramid& pyramid, py::array batch,
                            std::optional<Array<bool>> valid_mask, Array<int64_t> pixel_indices,
                            Array<float> out, int n_threads) {
  const MaskedImage image(pyramid, batch, valid_mask);
  const std::span<const int64_t> indices(pixel_indices.data(), pixel_indices.size());
  const Index area = image.pixels.region.size().area();
  Require(indices.empty() ||
              (std::ranges::is_sorted(indices) && indices.front() >= 0 && indices.back() < area),
          "the pixel indices must be sorted and in [0, height * width)");
  RequireShape(out, {pixel_indices.size(), pyramid.n_features()});
  float* features = out.mutable_data();
  RunWithoutGil([&] {
    ComputePixelFeatures(pyramid, image.pixels, image.valid_mask, indices, features, n_threads);
  });
}

void PyComputePixelScores(Pyramid& pyramid, py::array batch, std::optional<Array<bool>> valid_mask,
                          Pair corner, Array<float> weights, Array<float> intercepts,
                          Array<float> scores, Array<int32_t> labels, int n_threads) {
  const MaskedImage image(pyramid, batch, valid_mask);
  const auto [top, left] = corner;
  const Size size = ToSize({labels.shape(0), labels.shape(1)});
  const LinearHead head = {weights.data(), intercepts.data(), intercepts.size()};
  Require(top >= 0 && left >= 0 && left % 2 == 0,
          "corner must be a non-negative (top, left) with an even left");
  Require(head.n_classes > 0, "intercepts must not be empty");
  RequireFits({top + size.height, left + size.width}, image.pixels.region.size());
  RequireShape(weights, {pyramid.n_features(), head.n_classes});
  RequireShape(scores, {head.n_classes, size.height, size.width});
  RequireShape(labels, {size.height, size.width});
  const Region region = {top, top + size.height, left, left + size.width};
  float* score_data = scores.mutable_data();
  int32_t* label_data = labels.mutable_data();
  RunWithoutGil([&] {
    ComputePixelScores(pyramid, image.pixels, image.valid_mask, region, head, score_data,
                       label_data, n_threads);
  });
}

}  // namespace

void BindMaps(py::module_& module) {
  py::class_<Pyramid>(module, "Pyramid", py::module_local())
      .def(py::init(&MakePyramid), "network"_a, "intensity_filters"_a, "intensity_biases"_a,
           "n_levels"_a, py::keep_alive<1, 2>());
  DefineWithoutConversion(module, "compute_pixel_features", PyComputePixelFeatures, "pyramid",
                          "image", "valid_mask", "pixel_indices", "out", "n_threads");
  DefineWithoutConversion(module, "compute_pixel_scores", PyComputePixelScores, "pyramid", "image",
                          "valid_mask", "corner", "weights", "intercepts", "scores", "labels",
                          "n_threads");
}

}  // namespace pcanet
