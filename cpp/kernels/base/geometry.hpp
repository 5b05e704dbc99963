// Two-dimensional sizes, rectangular regions and tensor shapes.
#pragma once

#include <algorithm>
#include <vector>

#include "index.hpp"

namespace pcanet {

struct Size {
  Index height, width;
  Index area() const { return height * width; }
  bool operator==(const Size&) const = default;
};

// Returns the number of positions along each axis at which `window` lies entirely inside `map`.
inline Size CountWindows(Size map, Size window, Size stride = {1, 1}) {
  return {(map.height - window.height) / stride.height + 1,
          (map.width - window.width) / stride.width + 1};
}

// The pixels in rows [top, bottom) and columns [left, right).
struct Region {
  Index top, bottom, left, right;

  static Region FromSize(Size size) { return {0, size.height, 0, size.width}; }
  Index height() const { return bottom - top; }
  Index width() const { return right - left; }
  Size size() const { return {height(), width()}; }

  // Returns the input region that these outputs read under "same" padding: (k - 1) / 2 pixels
  // before and k / 2 after, for a patch side k.
  Region PadForPatch(Size patch) const {
    return {top - (patch.height - 1) / 2, bottom + patch.height / 2, left - (patch.width - 1) / 2,
            right + patch.width / 2};
  }
  // Returns the region covered by all patches whose top left pixel lies in this region.
  Region ExtendByPatch(Size patch) const {
    return {top, bottom + patch.height - 1, left, right + patch.width - 1};
  }
  Region ClipTo(Size size) const {
    return {std::max<Index>(top, 0), std::min(bottom, size.height), std::max<Index>(left, 0),
            std::min(right, size.width)};
  }
  Region ScaleBy(Size factor) const {
    return {top * factor.height, bottom * factor.height, left * factor.width, right * factor.width};
  }
};

// Returns regions of nearly equal size, about `max_size` at most, that cover `map`. Each starts on
// an even row and on a column that is a multiple of 16.
inline std::vector<Region> SplitIntoRegions(Size map, Size max_size) {
  const Index height = RoundUp(CeilDiv(map.height, CeilDiv(map.height, max_size.height)), 2);
  const Index width = RoundUp(CeilDiv(map.width, CeilDiv(map.width, max_size.width)), 16);
  std::vector<Region> regions;
  for (Index top = 0; top < map.height; top += height) {
    for (Index left = 0; left < map.width; left += width) {
      regions.push_back(Region{top, top + height, left, left + width}.ClipTo(map));
    }
  }
  return regions;
}

// The shape of a C-ordered (count, channels, height, width) array.
struct TensorShape {
  Index count, channels;
  Size size;
};

}  // namespace pcanet
