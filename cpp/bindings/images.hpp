// Converts a NumPy array of images to the kernels' view of it.
#pragma once

#include "common.hpp"
#include "kernels/base/image_views.hpp"

namespace pcanet {

inline ImageBatch ToImageBatch(const py::array& array) {
  Require(array.ndim() == 4 && array.shape(3) > 0,
          "expected a (count, height, width, channels) array with at least one channel");
  const auto make_view = [&](PixelType type) {
    return ImageBatch{array.data(), type, array.shape(0), ToSize({array.shape(1), array.shape(2)}),
                      array.shape(3)};
  };
  if (py::isinstance<Array<uint8_t>>(array)) return make_view(PixelType::kUint8);
  if (py::isinstance<Array<uint16_t>>(array)) return make_view(PixelType::kUint16);
  if (py::isinstance<Array<float>>(array)) return make_view(PixelType::kFloat32);
  Require(py::isinstance<Array<double>>(array),
          "expected C-ordered images of dtype uint8, uint16, float32 or float64");
  return make_view(PixelType::kFloat64);
}

}  // namespace pcanet
