#include "network.hpp"

#include "kernels/base/downscale.hpp"
#include "kernels/matrices/symmetric.hpp"

namespace pcanet {

QuantizedLayer::QuantizedLayer(const int8_t* values, TensorShape shape, Index n_parts,
                               Index part_pitch, std::vector<float> output_scales,
                               std::vector<float> output_biases)
    : pitch(RoundUp(shape.count, 4)),
      weights(n_parts * part_pitch / 4 * shape.size.area() * pitch),
      scales(std::move(output_scales)),
      biases(std::move(output_biases)) {
  const Index area = shape.size.area(), part_size = shape.channels / n_parts;
  for (Index f = 0; f < shape.count; ++f) {
    for (Index c = 0; c < shape.channels; ++c) {
      const Index channel = c / part_size * part_pitch + c % part_size;
      for (Index tap = 0; tap < area; ++tap) {
        const uint32_t byte = uint8_t(*values++);
        weights[(channel / 4 * area + tap) * pitch + f] |= byte << 8 * (channel % 4);
      }
    }
  }
  scales.resize(pitch);
  biases.resize(pitch);
}

Size MomentNetwork::GetWorkingSize(Size image, double scale) const {
  return ComputeScaledSize(image,
                           scale * std::min(1.0, max_side / std::sqrt(double(image.area()))));
}

MomentStage::MomentStage(const double* filters, TensorShape shape, std::vector<float> filter_biases,
                         Index grid_size)
    : bank(filters, shape), biases(std::move(filter_biases)), cells(grid_size) {
  biases.resize(bank.pitch());
}

Index MomentStage::pitch() const { return ComputeSquarePitch<float>(side()); }

void BandTransform::SetProjection(const double* matrix, Index channels) {
  const Index n_bands = std::ssize(offsets), pitch = RoundUp(channels, kFloatLanes);
  projection.assign(n_bands * pitch, 0);
  for (Index b = 0; b < n_bands; ++b) {
    std::copy_n(matrix + b * channels, channels, &projection[b * pitch]);
  }
}

}  // namespace pcanet
