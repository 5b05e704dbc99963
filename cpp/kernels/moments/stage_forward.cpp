#include "stage_forward.hpp"

#include "kernels/base/parallel.hpp"
#include "kernels/matrices/second_order.hpp"
#include "kernels/matrices/symmetric.hpp"
#include "kernels/simd/row_sums.hpp"

namespace pcanet {
namespace {

constexpr Index kPixelsPerBand = 256;

}  // namespace

void StageForward::AddMoments(const MapView& image, Region region, float* sums) {
  RunStages(image, region, std::ssize(network_.stages), sums);
}

void StageForward::ComputeStageInput(const MapView& image, Index stage, float* out) {
  RunStages(image, Region::FromSize(network_.GetWorkingSize(image.region.size(), scale_)), stage,
            nullptr);
  const PaddedWindow& input = windows_[stage % 2];
  const Index channels = network_.stages[stage].bank.shape().channels;
  for (Index y = 0; y < input.valid.height(); ++y) {
    for (Index x = 0; x < input.valid.width(); ++x)
      out = std::copy_n(input.at(y, x), channels, out);
  }
}

// Runs the first `n_stages` stages, and leaves the input of the next stage, if any, in windows_.
void StageForward::RunStages(const MapView& image, Region region, Index n_stages, float* sums) {
  const Index depth = std::min(n_stages + 1, std::ssize(network_.stages));
  const Size size = network_.GetWorkingSize(image.region.size(), scale_);
  const std::vector<StageRegions> plan = PlanStageRegions(network_, size, region, depth);
  const auto reset_window = [&](Index s, Index pixel_pitch) {
    const Size patch = network_.stages[s].bank.shape().size;
    windows_[s % 2].Reset(plan[s].inputs, plan[s].outputs, patch, pixel_pitch);
    return &windows_[s % 2];
  };
  const PaddedWindow* first = reset_window(0, network_.stages[0].bank.shape().channels);
  bands_.ReadBands(network_.bands, image, size, plan[0].inputs, first->GetView(plan[0].inputs));
  for (Index s = 0; s < n_stages; ++s) {
    const MomentStage& stage = network_.stages[s];
    PaddedWindow* next = s + 1 < depth ? reset_window(s + 1, stage.pitch()) : nullptr;
    windows_[s % 2].PadEdges();
    RunStage(s, plan[s], windows_[s % 2], sums, next);
    if (sums) sums += stage.n_sums();
  }
}

void StageForward::RunStage(Index s, const StageRegions& regions, const PaddedWindow& input,
                            float* sums, PaddedWindow* next) {
  const auto& [map, inputs, outputs, owned] = regions;
  const MomentStage& stage = network_.stages[s];
  const Index width = RoundUp(outputs.width(), kWinogradTile), pitch = stage.pitch();
  const Index band_rows = kWinogradTile * CeilDiv(kPixelsPerBand, kWinogradTile * width);
  pooling_ = network_.pooling;
  pooling_.window = network_.GetPoolingWindow(map);
  if (pooling_.method != PoolMethod::kMean) pooler_.emplace(pooling_);
  const Index window_rows = pooling_.window.height;
  outputs_ = outputs;
  ring_rows_ = band_rows + window_rows - 1;
  const Index ring_pitch = width * pitch + 2 * kFloatLanes;  // stores overrun the end of a row
  activations_ = {ring_buffer_.ReserveZeroed(ring_rows_ * ring_pitch), ring_pitch, pitch};
  const ChannelsLastView<float> responses = {
      responses_.AllocateUninitialized(band_rows * width * stage.bank.pitch()),
      width * stage.bank.pitch(), stage.bank.pitch()};

  Index pooled_row = next ? next->valid.top : 0;
  for (Index top = outputs.top; top < outputs.bottom; top += band_rows) {
    InterruptScope::CheckInterrupt();
    const Index bottom = std::min(top + band_rows, outputs.bottom);
    const ChannelsLastView<const float> patches = {
        input.pixels.at(top - outputs.top, 0), input.pixels.row_pitch, input.pixels.pixel_pitch};
    stage.bank.Correlate(patches, {bottom - top, outputs.width()}, responses, scratch_);
    for (Index y = top; y < bottom; ++y) {
      NormalizeAndRectify(stage, network_.contrast_floor, responses.at(y - top, 0), outputs.width(),
                          GetActivations(y, outputs.left), pitch, gains_);
    }

    const Region band = {std::max(top, owned.top), std::min(bottom, owned.bottom), owned.left,
                         owned.right};
    if (sums) AddBandMoments(stage, map, band, sums);
    for (; next && pooled_row < next->valid.bottom; ++pooled_row) {
      if (std::min(2 * pooled_row + window_rows / 2 + 1, outputs.bottom) > bottom) break;
      PoolRow(pooled_row, 2 * stage.n_filters(), *next);
    }
  }
}

void StageForward::AddBandMoments(const MomentStage& stage, Size map, Region band, float* sums) {
  const Index pitch = stage.pitch();
  for (Index cell_index = 0; cell_index < stage.cells * stage.cells;
       ++cell_index, sums += pitch * pitch) {
    const Region cell = GetCellRegion(map, {stage.cells, stage.cells}, cell_index);
    const Index left = std::max(cell.left, band.left), right = std::min(cell.right, band.right);
    offsets_.clear();
    for (Index y = std::max(cell.top, band.top); y < std::min(cell.bottom, band.bottom); ++y) {
      const Index row = GetActivations(y, outputs_.left) - activations_.data;
      AppendSampledPixels(network_, cell, y, left, right, row - outputs_.left * pitch, pitch,
                          offsets_);
    }
    AddOuterProducts(activations_.data, offsets_.data(), std::ssize(offsets_), stage.side(), sums);
  }
}

void StageForward::PoolRow(Index row, Index channels, PaddedWindow& next) {
  const Region outputs = outputs_;
  const Size window = pooling_.window;
  const Index pitch = activations_.pixel_pitch;
  const float* rows[kMaxPoolingWindow];
  Index columns[kMaxPoolingWindow];
  for (Index i = 0; i < window.height; ++i) {
    const Index y = 2 * row + i - (window.height - 1) / 2;
    rows[i] = GetActivations(std::clamp(y, outputs.top, outputs.bottom - 1), outputs.left);
  }
  const auto find_columns = [&](Index x) {
    for (Index j = 0; j < window.width; ++j) {
      const Index column = 2 * x + j - (window.width - 1) / 2;
      columns[j] = (std::clamp(column, outputs.left, outputs.right - 1) - outputs.left) * pitch;
    }
  };
  if (pooling_.method == PoolMethod::kMean) {  // sum vertically, then horizontally
    const Index length = outputs.width() * pitch;
    float* column_sums = column_sums_.AllocateUninitialized(length);
    SumRows(
        window.height, [&](Index i) { return rows[i]; }, length, 1 / float(window.area()),
        column_sums);
    for (Index x = next.valid.left; x < next.valid.right; ++x) {
      find_columns(x);
      SumRows(
          window.width, [&](Index j) { return column_sums + columns[j]; }, channels, 1,
          next.at(row, x));
    }
    return;
  }
  for (Index x = next.valid.left; x < next.valid.right; ++x) {
    find_columns(x);
    for (Index c = 0; c < channels; c += pooler_->capacity()) {
      const Index count = std::min(pooler_->capacity(), channels - c);
      for (Index e = 0; e < window.area(); ++e) {
        const float* values = rows[e / window.width] + columns[e % window.width];
        std::copy_n(values + c, count, pooler_->elements(e));
      }
      std::copy_n(pooler_->PoolBlocks(count, 0, false), count, next.at(row, x) + c);
    }
  }
}

}  // namespace pcanet
