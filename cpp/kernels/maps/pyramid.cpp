#include "pyramid.hpp"

#include "kernels/simd/row_sums.hpp"

namespace pcanet {
namespace {

constexpr Index kMaxBlockWidth = 256, kMaxBlockHeight = 64, kPoolSide = 3;

// Returns the three input rows, or columns, that pooled row or column `index` averages.
std::array<Index, kPoolSide> GetPoolingIndices(Index index, Index axis_size) {
  return {std::max<Index>(2 * index - 1, 0), 2 * index, std::min(2 * index + 1, axis_size - 1)};
}

}  // namespace

Pyramid::Pyramid(const MomentNetwork& network, ChannelsLastBank intensity_filters,
                 std::vector<float> intensity_biases, Index n_levels)
    : network_(network),
      intensity_filters_(std::move(intensity_filters)),
      intensity_biases_(std::move(intensity_biases)),
      feature_offsets_{0},
      inputs_(n_levels) {
  intensity_biases_.resize(intensity_filters_.pitch());
  Index width = intensity_filters_.shape().count + intensity_filters_.shape().channels;
  for (Index level = 0; level < n_levels; ++level) {
    if (const MomentStage* stage = GetStage(level)) width += 2 * stage->n_filters();
    feature_offsets_.push_back(feature_offsets_.back() + width);
  }
}

const MomentStage* Pyramid::GetStage(Index level) const {
  return level < std::ssize(network_.stages) ? &network_.stages[level] : nullptr;
}

Size Pyramid::GetPatchSize(Index level) const {
  return GetStage(level) ? GetStage(level)->bank.shape().size : Size{1, 1};
}

Index Pyramid::GetPixelPitch(Index level) const {
  return RoundUp(CountLevelFeatures(level), kFloatLanes);
}

void Pyramid::VisitRows(const MapView& image, const uint8_t* valid_mask, int n_threads,
                        RowVisitor visit) {
  scratches_.resize(n_threads);
  for (Index level = 0; level < n_levels(); ++level) {
    const Region whole = Region::FromSize(network_.GetMapSize(image.region.size(), level));
    const Index pitch = level == 0 ? intensity_filters_.shape().channels : GetPixelPitch(level - 1);
    inputs_[level].window.Reset(whole, whole, GetPatchSize(level), pitch);
    inputs_[level].valid_mask.resize(valid_mask ? whole.size().area() : 0);
  }
  const Size size = image.region.size();
  std::copy_n(valid_mask, inputs_[0].valid_mask.size(), inputs_[0].valid_mask.begin());
  ParallelRanges(size.height, 4 * size.width * image.channels, n_threads,
                 [&](Index top, Index bottom, int thread) {
                   const Region part = {top, bottom, 0, size.width};
                   scratches_[thread].bands.ReadBands(network_.bands, image, size, part,
                                                      inputs_[0].window.GetView(part));
                 });

  for (Index level = 0; level < n_levels(); ++level) {
    LevelInput& input = inputs_[level];
    if (valid_mask && GetStage(level)) FillNodata(input, GetPatchSize(level), n_threads);
    input.window.PadEdges();
    const Size map = input.window.valid.size();
    const int level_threads = LimitThreadCount(2. * map.area() * GetPixelPitch(level), n_threads);
    const Index block_height =
        std::min(RoundUp(CeilDiv(map.height, level_threads), kWinogradTile), kMaxBlockHeight);
    const Index blocks_per_row = CeilDiv(map.width, kMaxBlockWidth);
    const Index block_width = RoundUp(CeilDiv(map.width, blocks_per_row), kWinogradTile);
    ParallelFor(CeilDiv(map.height, block_height) * blocks_per_row, level_threads,
                [&](Index i, int thread) {
                  [[maybe_unused]] const FlushDenormals flush{};
                  const Index top = i / blocks_per_row * block_height,
                              left = i % blocks_per_row * block_width;
                  const Region block =
                      Region{top, top + block_height, left, left + block_width}.ClipTo(map);
                  if (block.width() > 0)
                    ComputeBlock(level, block, scratches_[thread], visit, thread);
                });
  }
}

// Sets each nodata pixel to the mean of its nearest valid pixels, analogous to edge padding. Only
// valid pixels within half a patch are considered, since no others read it.
void Pyramid::FillNodata(LevelInput& input, Size patch, int n_threads) const {
  const PaddedWindow& window = input.window;
  const Size map = window.valid.size();
  const Index pitch = window.pixels.pixel_pitch;
  const uint8_t* valid_mask = input.valid_mask.data();
  const auto fill_pixel = [&](Index y, Index x) {
    const Region neighborhood = Region{y, y + 1, x, x + 1}.PadForPatch(patch).ClipTo(map);
    float* pixel = window.at(y, x);
    std::fill_n(pixel, pitch, 0.f);
    Index count = 0, min_distance = patch.area();
    for (Index i = neighborhood.top; i < neighborhood.bottom; ++i) {
      for (Index j = neighborhood.left; j < neighborhood.right; ++j) {
        const Index distance = (i - y) * (i - y) + (j - x) * (j - x);
        if (!valid_mask[i * map.width + j] || distance > min_distance) continue;
        if (distance < min_distance) {
          std::fill_n(pixel, pitch, 0.f);
          min_distance = distance, count = 0;
        }
        for (Index c = 0; c < pitch; ++c) pixel[c] += window.at(i, j)[c];
        ++count;
      }
    }
    for (Index c = 0; count > 1 && c < pitch; ++c) pixel[c] /= float(count);
  };
  ParallelRanges(map.height, 16 * map.width, n_threads, [&](Index top, Index bottom, int) {
    for (Index y = top; y < bottom; ++y) {
      for (Index x = 0; x < map.width; ++x) {
        if (!valid_mask[y * map.width + x]) fill_pixel(y, x);
      }
    }
  });
}

// Pooling reads one row above `block` and one column to its left, so the computed region starts one
// Winograd tile earlier.
void Pyramid::ComputeBlock(Index level, Region block, Scratch& scratch, RowVisitor visit,
                           int thread) {
  const LevelInput& input = inputs_[level];
  const Size map = input.window.valid.size();
  const Region computed =
      Region{block.top - kWinogradTile, block.bottom, block.left - kWinogradTile, block.right}
          .ClipTo(map);
  const MomentStage* stage = GetStage(level);
  const Index pitch = GetPixelPitch(level), row_pitch = computed.width() * pitch + 2 * kFloatLanes;
  float* ring_buffer = scratch.ring_buffer.ReserveZeroed(kPoolSide * row_pitch);
  const auto get_row = [=](Index y) { return ring_buffer + y % kPoolSide * row_pitch; };
  const Index step = stage ? stage->bank.pitch() : 0,
              width = RoundUp(computed.width(), kWinogradTile);
  const ChannelsLastView<float> responses = {
      scratch.responses.AllocateUninitialized(kWinogradTile * width * step), width * step, step};

  for (Index y = computed.top; y < computed.bottom; ++y) {
    if (stage && y % kWinogradTile == 0) {
      const ChannelsLastView<float>& pixels = input.window.pixels;
      stage->bank.Correlate({pixels.at(y, computed.left), pixels.row_pitch, pixels.pixel_pitch},
                            {std::min(kWinogradTile, computed.bottom - y), computed.width()},
                            responses, scratch.terms);
    }
    if (y < block.top - 1) continue;
    if (stage) {
      NormalizeAndRectify(*stage, network_.contrast_floor, responses.at(y % kWinogradTile, 0),
                          computed.width(), get_row(y), pitch, scratch.gains);
    }
    AppendInputFeatures(level, y, computed, get_row(y), scratch);
    if (y < block.top) continue;
    const Index offset = (block.left - computed.left) * pitch;
    const float* above = get_row(std::max<Index>(y - 1, 0));
    visit({level, y, block.left, block.right, above + offset, get_row(y) + offset, pitch}, thread);
    if (level + 1 < n_levels() && (y % 2 == 1 || y + 1 == map.height)) {
      const auto input_rows = GetPoolingIndices(y / 2, map.height);
      const float* rows[] = {get_row(input_rows[0]), get_row(input_rows[1]),
                             get_row(input_rows[2])};
      PoolRow(level, y / 2, block, computed.left, rows, scratch);
    }
  }
}

// Appends the remaining features to a `row` that holds its activations, and zeroes its nodata
// pixels.
void Pyramid::AppendInputFeatures(Index level, Index y, Region region, float* row,
                                  Scratch& scratch) const {
  const LevelInput& input = inputs_[level];
  const Index count = region.width(), pitch = GetPixelPitch(level);
  const float* pixels = input.window.at(y, region.left);
  const Index input_pitch = input.window.pixels.pixel_pitch;
  const Index n_copied = level == 0 ? input_pitch : CountLevelFeatures(level - 1);
  float* out = row + CountLevelFeatures(level) - n_copied;
  if (level == 0) {
    const Index n_intensities = intensity_filters_.shape().count, step = intensity_filters_.pitch();
    float* responses = scratch.intensities.AllocateUninitialized(count * step);
    intensity_filters_.Correlate({pixels, 0, input_pitch}, {1, count}, {responses, 0, step},
                                 scratch.terms);
    for (Index x = 0; x < count; ++x) {
      for (Index f = 0; f < step; f += kFloatLanes) {
        const FloatVec t = Load(responses + x * step + f) + Load(&intensity_biases_[f]);
        StoreUpTo(out + x * pitch - n_intensities + f, t / Sqrt(Fma(t, t, Broadcast(1.f))),
                  n_intensities - f);
      }
    }
  }
  for (Index x = 0; x < count; ++x) {
    for (Index c = 0; c < n_copied; c += kFloatLanes) {
      StoreUpTo(out + x * pitch + c, Load(pixels + x * input_pitch + c), n_copied - c);
    }
  }
  if (input.valid_mask.empty()) return;
  const uint8_t* valid_mask = &input.valid_mask[y * input.window.valid.width() + region.left];
  for (Index x = 0; x < count; ++x) {
    if (!valid_mask[x]) std::fill_n(row + x * pitch, pitch, 0.f);
  }
}

// Computes row `pooled_y` of the next level's input from three `rows` that start at `first_column`.
void Pyramid::PoolRow(Index level, Index pooled_y, Region block, Index first_column,
                      const float* const* rows, Scratch& scratch) {
  const LevelInput& input = inputs_[level];
  LevelInput& next = inputs_[level + 1];
  const Size map = input.window.valid.size();
  const Index pitch = GetPixelPitch(level), length = (block.right - first_column) * pitch;
  float* column_sums = scratch.column_sums.AllocateUninitialized(length);
  SumRows(kPoolSide, [&](Index i) { return rows[i]; }, length, 1, column_sums);
  for (Index x = HalveRegion(block).left; x < HalveRegion(block).right; ++x) {
    const auto columns = GetPoolingIndices(x, map.width);
    int count = kPoolSide * kPoolSide;
    if (!input.valid_mask.empty()) {
      for (const Index i : GetPoolingIndices(pooled_y, map.height)) {
        for (const Index j : columns) count -= !input.valid_mask[i * map.width + j];
      }
      next.valid_mask[pooled_y * next.window.valid.width() + x] = count > 0;
    }
    SumRows(
        kPoolSide, [&](Index j) { return column_sums + (columns[j] - first_column) * pitch; },
        pitch, 1 / float(std::max(count, 1)), next.window.at(pooled_y, x));
  }
}

}  // namespace pcanet
