#include "regions.hpp"

namespace pcanet {
namespace {

constexpr Index kMaxRegionSide = 512;

// Returns the input region that the pooling windows of the `pooled` region read.
Region GetPoolingInputRegion(Region pooled, Size window) {
  const Region centers = {2 * pooled.top, 2 * pooled.bottom - 1, 2 * pooled.left,
                          2 * pooled.right - 1};
  return centers.PadForPatch(window);
}

Region GetBoundingBox(Region a, Region b) {
  return {std::min(a.top, b.top), std::max(a.bottom, b.bottom), std::min(a.left, b.left),
          std::max(a.right, b.right)};
}

// A large cell is subsampled on a checkerboard. The parity is counted from the nearer edge, so that
// flips and 90-degree rotations select the same pixels.
bool IsSubsampled(const MomentNetwork& network, Region cell) {
  return cell.size().area() >= network.min_subsampled_area;
}

Index GetCheckerboardParity(Index position, Index begin, Index end) {
  return std::min(position - begin, end - 1 - position) % 2;
}

}  // namespace

std::vector<Region> SplitImageIntoRegions(const MomentNetwork& network, Size image) {
  // With sides that are multiples of this, each region has at least one pixel in every stage.
  const Index step = Index{1} << std::ssize(network.stages);
  const auto get_region_side = [=](Index side) {
    return RoundUp(CeilDiv(side, CeilDiv(side, kMaxRegionSide)), step);
  };
  const Size size = {get_region_side(image.height), get_region_side(image.width)};
  std::vector<Region> regions;
  for (Index top = 0; top < image.height; top += size.height) {
    for (Index left = 0; left < image.width; left += size.width) {
      regions.push_back(Region{top, top + size.height, left, left + size.width}.ClipTo(image));
    }
  }
  return regions;
}

Index CountSampledPixels(const MomentNetwork& network, Region cell) {
  if (!IsSubsampled(network, cell)) return cell.size().area();
  const auto count_odd = [](Index side) {
    Index count = 0;
    for (Index i = 0; i < side; ++i) count += GetCheckerboardParity(i, 0, side);
    return count;
  };
  const Index odd_rows = count_odd(cell.height()), odd_columns = count_odd(cell.width());
  return odd_rows * odd_columns + (cell.height() - odd_rows) * (cell.width() - odd_columns);
}

void AppendSampledPixels(const MomentNetwork& network, Region cell, Index y, Index left,
                         Index right, Index row_offset, Index pixel_pitch,
                         std::vector<Index>& offsets) {
  const auto append = [&](Index begin, Index end, Index step) {
    if (begin >= end) return;
    const Index start = std::ssize(offsets), count = CeilDiv(end - begin, step);
    offsets.resize(start + count);
    for (Index i = 0; i < count; ++i)
      offsets[start + i] = row_offset + (begin + i * step) * pixel_pitch;
  };
  if (!IsSubsampled(network, cell)) return append(left, right, 1);
  const Index row_parity = GetCheckerboardParity(y, cell.top, cell.bottom);
  const auto append_alternate = [&](Index begin, Index end) {
    append(begin + (GetCheckerboardParity(begin, cell.left, cell.right) != row_parity), end, 2);
  };
  const Index middle = cell.left + CeilDiv(cell.width(), 2);
  append_alternate(left, std::min(middle, right));
  append_alternate(std::max(middle, left), right);
}

std::vector<StageRegions> PlanStageRegions(const MomentNetwork& network, Size image, Region region,
                                           Index n_stages) {
  std::vector<StageRegions> plan(n_stages);
  for (Index s = 0; s < n_stages; ++s, region = HalveRegion(region))
    plan[s] = {network.GetMapSize(image, s), {}, region, region};
  for (Index s = n_stages - 1; s >= 0; --s) {
    StageRegions& stage = plan[s];
    if (s + 1 < n_stages) {
      const Region pooling_input =
          GetPoolingInputRegion(plan[s + 1].inputs, network.GetPoolingWindow(stage.map));
      stage.outputs = GetBoundingBox(stage.owned, pooling_input.ClipTo(stage.map));
    }
    stage.inputs = stage.outputs.PadForPatch(network.stages[s].bank.shape().size).ClipTo(stage.map);
  }
  return plan;
}

}  // namespace pcanet
