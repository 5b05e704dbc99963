#include "cascade.hpp"

#include "kernels/base/parallel.hpp"

namespace pcanet {
namespace {

constexpr Size kMaxRegionSize = {64, 256};
constexpr Index kMaxInterleavedWidth = 64;
constexpr Index kMapsPerBatch = 8;

template <class Code>
void DeinterleaveCodes(const int32_t* __restrict row, Index width, Index interleave,
                       Code* __restrict out, Index image_stride) {
  if (interleave == 1) {
    for (Index x = 0; x < width; ++x) out[x] = Code(row[x]);
    return;
  }
  static_assert(std::endian::native == std::endian::little);
  constexpr Index kStep = sizeof(int32_t) / sizeof(Code);  // codes per 32-bit lane
  Index x = 0;
  for (; x + kStep <= width; x += kStep) {
    Vec<int32_t, kInterleave> words = {};
    for (Index i = 0; i < kStep; ++i) {
      words |= Load<int32_t, kInterleave>(row + (x + i) * kInterleave) << (8 * sizeof(Code) * i);
    }
    for (Index j = 0; j < kInterleave; ++j) {
      const int32_t word = words[j];
      std::memcpy(out + j * image_stride + x, &word, sizeof(word));
    }
  }
  for (; x < width; ++x) {
    for (Index j = 0; j < kInterleave; ++j)
      out[j * image_stride + x] = Code(row[x * kInterleave + j]);
  }
}

}  // namespace

Size HashNetwork::GetInputSize(Size image, Index stage) const {
  for (Index s = 0; s < stage; ++s) {
    image = {image.height / pool_size().height, image.width / pool_size().width};
  }
  return image;
}

Index HashNetwork::CountInputMaps(Index stage) const {
  Index count = 1;
  for (Index s = 0; s < stage; ++s) count *= banks[s].shape.count;
  return count;
}

double HashNetwork::EstimateCycles(Size image) const {
  double products = 0;
  for (Index s = 0; s <= last_stage(); ++s) {
    products += double(CountInputMaps(s)) * double(GetInputSize(image, s).area()) *
                double(banks[s].shared.weights.size() + banks[s].upper.weights.size() +
                       200);  // the other costs, in multiplications per pixel
  }
  return products / (2 * kFloatLanes);
}

std::vector<Region> HashNetwork::SplitStageInput(Size size, Index stage) const {
  // A single stage recomputes no halo, so its regions can shrink to keep many channels in cache.
  const Index channels = stage == 0 && !banks.empty() ? banks[0].shape.channels : 1;
  const Size max_size = GetInputSize(
      {kMaxRegionSize.height / channels, kMaxRegionSize.width / CeilDiv(channels, 3)}, stage);
  return SplitIntoRegions(
      size, {std::max<Index>(max_size.height, 32), std::max<Index>(max_size.width, 64)});
}

Cascade::Cascade(const HashNetwork& network, Index depth)
    : network_(network), outputs_(depth), pooled_(depth) {
  stages_.reserve(depth);
  for (Index s = 0; s < depth; ++s) stages_.emplace_back(network.banks[s], network.padding);
}

void Cascade::VisitMaps(const MapView& images, Region region,
                        FunctionRef<void(Index, const MapView&)> visit) {
  for (Index s = std::ssize(stages_) - 1; s >= 0; --s) {
    outputs_[s] = region.ClipTo(network_.GetInputSize(images.region.size(), s + 1));
    region = outputs_[s].ScaleBy(network_.pool_size()).PadForPatch(network_.banks[s].shape.size);
  }
  VisitStage(0, 0, images, visit);
}

void Cascade::VisitStage(Index s, Index parent, const MapView& input,
                         FunctionRef<void(Index, const MapView&)> visit) {
  if (s == std::ssize(stages_)) return visit(parent, input);
  Stage& stage = stages_[s];
  const Region output = outputs_[s], unpooled = output.ScaleBy(network_.pool_size());
  const Index n_filters = network_.banks[s].shape.count, interleave = input.interleave;
  InterruptScope::CheckInterrupt();
  stage.LoadInput(input, unpooled);
  const Index step = CeilDiv(n_filters, CeilDiv(n_filters, kMapsPerBatch));
  for (Index first = 0; first < n_filters; first += step) {
    const Index count = std::min(step, n_filters - first);
    const float* maps = stage.ComputeResponses(first, first + count);
    Index pitch = stage.pitch(), plane_pitch = stage.plane_pitch();
    if (network_.pooling) {
      const Size plane = {plane_pitch / pitch, unpooled.width()};  // may include a padding row
      const PoolingLayout layout = {count, plane, pitch, interleave};
      pitch = output.width() * interleave;
      plane_pitch = plane.height / network_.pool_size().height * pitch;
      float* pooled = pooled_[s].AllocateUninitialized(count * plane_pitch);
      PoolForward(maps, layout, *network_.pooling, pooled, 1);
      maps = pooled;
    }
    for (Index l = 0; l < count; ++l) {
      const MapView map = MapView::FromPlanes(maps + l * plane_pitch, output, 1, interleave, pitch);
      VisitStage(s + 1, parent * n_filters + first + l, map, visit);
    }
  }
}

Hasher::Hasher(const HashNetwork& network)
    : network_(network),
      cascade_(network, network.last_stage()),
      last_stage_(network.banks.back(), network.padding) {
  if (network.strips) strip_hash_.emplace(*network.strips, network.padding);
}

template <class Code>
void Hasher::HashRegion(const MapView& images, Region region, Code* codes) {
  const Size size = network_.GetInputSize(images.region.size(), network_.last_stage());
  const Index image_stride = network_.CountInputMaps(network_.last_stage()) * size.area();
  cascade_.VisitMaps(images, region.PadForPatch(network_.banks.back().shape.size),
                     [&](Index map_index, const MapView& maps) {
                       if (!strip_hash_) last_stage_.LoadInput(maps, region);
                       const int32_t* bits = strip_hash_ ? strip_hash_->HashRegion(maps, region)
                                                         : last_stage_.ComputeCodes();
                       const Index pitch = strip_hash_ ? strip_hash_->pitch() : last_stage_.pitch();
                       Code* corner =
                           codes + map_index * size.area() + region.top * size.width + region.left;
                       for (Index y = 0; y < region.height(); ++y) {
                         DeinterleaveCodes(bits + y * pitch, region.width(), images.interleave,
                                           corner + y * size.width, image_stride);
                       }
                     });
}

template void Hasher::HashRegion(const MapView&, Region, uint8_t*);
template void Hasher::HashRegion(const MapView&, Region, uint16_t*);

ImageGroups::ImageGroups(const ImageBatch& images, Size map, int n_threads) : images_(images) {
  const bool is_profitable = RoundUp(map.width * kInterleave, kFloatLanes) * 17 <
                             RoundUp(map.width, kFloatLanes) * kInterleave * 16;
  const bool is_narrow = images.size.width <= kMaxInterleavedWidth;
  const Index rounds =
      images.count / (kInterleave * n_threads);  // each gives one group to every thread
  n_interleaved_ = is_profitable && is_narrow ? rounds * n_threads : 0;
}

void ComputeLastResponses(const HashNetwork& network, const MapView& image, float* out) {
  const Index last = network.last_stage(), n_filters = network.banks[last].shape.count;
  const Region whole = Region::FromSize(network.GetInputSize(image.region.size(), last));
  Stage stage(network.banks[last], network.padding);
  Cascade(network, last).VisitMaps(image, whole, [&](Index, const MapView& maps) {
    stage.LoadInput(maps, whole);
    for (Index l = 0; l < n_filters; ++l) {
      const float* plane = stage.ComputeResponses(l, l + 1);
      for (Index y = 0; y < whole.height(); ++y) {
        out = std::copy_n(plane + y * stage.pitch(), whole.width(), out);
      }
    }
  });
}

template <class Code>
void ComputeCodeMaps(const HashNetwork& network, const ImageBatch& images, Code* codes,
                     int n_threads) {
  const Index last = network.last_stage();
  const Size size = network.GetInputSize(images.size, last);
  const std::vector<Region> regions = network.SplitStageInput(size, last);
  const ImageGroups groups(images, size, n_threads);
  const Index n_regions = std::ssize(regions),
              image_stride = network.CountInputMaps(last) * size.area();
  PerThread<Hasher> hashers(n_threads, network);
  ParallelRanges(groups.size() * n_regions, Index(network.EstimateCycles(images.size)) / n_regions,
                 n_threads, [&](Index begin, Index end, int thread) {
                   for (Index i = begin; i < end; ++i) {
                     const Index group = i / n_regions;
                     const ImageBatch group_images = groups[group];
                     hashers[thread].HashRegion(group_images.GetView(0, group_images.count),
                                                regions[i % n_regions],
                                                codes + groups.first_image(group) * image_stride);
                   }
                 });
}

template void ComputeCodeMaps(const HashNetwork&, const ImageBatch&, uint8_t*, int);
template void ComputeCodeMaps(const HashNetwork&, const ImageBatch&, uint16_t*, int);

}  // namespace pcanet
