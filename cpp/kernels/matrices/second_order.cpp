#include "second_order.hpp"

#include "kernels/base/buffer.hpp"
#include "kernels/base/parallel.hpp"
#include "symmetric.hpp"

namespace pcanet {
namespace {

constexpr Index kGatherPixels = 128, kPixelsPerTask = 4096;
constexpr Index kMaxChunkBytes = 4096, kMinChunkVectors = 24;

template <class T>
class CellSums {
 public:
  explicit CellSums(TensorShape shape)
      : shape_(shape),
        pitch_(ComputeSquarePitch<T>(shape.channels)),
        offsets_(MakeWindowOffsets(1, 0, 1, 0, kGatherPixels, pitch_)),
        pixels_(kGatherPixels * pitch_) {}

  // Sums v v^T over pixels [begin, end) of `cell`, numbered in row-major order.
  template <class Pixel>
  void SumPixels(const Pixel* image, Region cell, Index begin, Index end) {
    sums_.AllocateZeroed(pitch_ * pitch_);
    const bool is_long = end - begin >= kMinChunkVectors * kLanes<T>;
    is_long ? SumAlongPixels(image, cell, begin, end) : SumOuterProducts(image, cell, begin, end);
  }

  void AddToMatrix(T* matrix, T factor) const {
    const Index n_channels = shape_.channels;
    for (Index i = 0; i < n_channels; ++i) {
      for (Index j = 0; j < n_channels; ++j)
        matrix[i * n_channels + j] += factor * sums_[i * pitch_ + j];
    }
  }

 private:
  // Vectorizes along the pixels. This needs no transposition, but a horizontal sum for each entry.
  template <class Pixel>
  void SumAlongPixels(const Pixel* image, Region cell, Index begin, Index end) {
    const Index n_channels = shape_.channels,
                step = CeilDiv(end - begin, CeilDiv(end - begin, kMaxChunkBytes / sizeof(T)));
    // An odd number of vectors maps the channels to different cache sets.
    const Index pitch = RoundUp(step, 2 * kLanes<T>) + kLanes<T>;
    T* chunks = chunks_.ReserveZeroed((n_channels + kTileFilters) * pitch);
    for (Index first = begin; first < end; first += step) {
      const Index count = std::min(step, end - first);
      for (Index c = 0; c < n_channels; ++c) {
        CopyChunk(image + c * shape_.size.area(), cell, first, count, chunks + c * pitch);
      }
      for (Index j = 0; j < n_channels; j += kTileFilters) {
        for (Index i = j; i < n_channels; i += kTilePositions) AddTile(i, j, pitch, count);
      }
    }
    for (Index i = 0; i < n_channels; ++i) {
      for (Index j = 0; j < i; ++j) sums_[j * pitch_ + i] = sums_[i * pitch_ + j];
    }
  }

  // Copies `count` pixels of `cell`, starting at pixel `first`, and appends a vector of zeros.
  template <class Pixel>
  void CopyChunk(const Pixel* plane, Region cell, Index first, Index count, T* out) const {
    const Index width = shape_.size.width;
    Index y = cell.top + first / cell.width(), x = cell.left + first % cell.width();
    for (const T* end = out + count; out < end; ++y, x = cell.left) {
      const Index length = cell.width() == width ? count : std::min(cell.right - x, end - out);
      out = std::copy_n(plane + y * width + x, length, out);
    }
    Store(out, Vec<T>{});
  }

  PCANET_NOINLINE void AddTile(Index top, Index left, Index pitch, Index count) {
    const T *rows[kTilePositions], *columns[kTileFilters];
    for (int p = 0; p < kTilePositions; ++p) rows[p] = &chunks_[(top + p) * pitch];
    for (int f = 0; f < kTileFilters; ++f) columns[f] = &chunks_[(left + f) * pitch];
    RegisterTile<T, kTileFilters> tile;
    Index x = 0;
    do {
      tile.AddProducts(rows, x, columns, x);
    } while ((x += kLanes<T>) < count);
    tile.ForEach([&](int p, int f) PCANET_INLINE {
      if (left + f <= top + p && top + p < shape_.channels) {
        sums_[(top + p) * pitch_ + left + f] += SumLanes(tile.sums[p][f]);
      }
    });
  }

  template <class Pixel>
  void SumOuterProducts(const Pixel* image, Region cell, Index begin, Index end) {
    Index pixel_offsets[kGatherPixels];
    for (Index first = begin; first < end; first += kGatherPixels) {
      const Index count = std::min(kGatherPixels, end - first);
      Index y = cell.top + first / cell.width(), x = cell.left + first % cell.width();
      for (Index i = 0; i < count; ++i) {
        pixel_offsets[i] = y * shape_.size.width + x;
        if (++x == cell.right) x = cell.left, ++y;
      }
      GatherPixels(image, pixel_offsets, count);
      AddOuterProducts(pixels_.data(), offsets_.data(), count, shape_.channels, sums_.data());
    }
    MirrorLowerTriangle(sums_.data(), pitch_);
  }

  // Copies the pixels at `pixel_offsets` to channels-last layout, by vector transposes where they
  // are contiguous.
  template <class Pixel>
  void GatherPixels(const Pixel* image, const Index* pixel_offsets, Index count) {
    constexpr Index N = kLanes<T>;
    const Index area = shape_.size.area();
    for (Index i = 0; i < count; i += N) {
      const Index length = std::min(N, count - i);
      const bool is_contiguous =
          length == N && pixel_offsets[i + N - 1] - pixel_offsets[i] == N - 1;
      Index c = 0;
      for (; is_contiguous && c + N <= shape_.channels; c += N) {
        std::array<Vec<T>, N> block;
        for (Index k = 0; k < N; ++k)
          block[k] = LoadAs<T>(image + (c + k) * area + pixel_offsets[i]);
        Transpose(block);
        for (Index k = 0; k < N; ++k) Store(&pixels_[(i + k) * pitch_ + c], block[k]);
      }
      for (; c < shape_.channels; ++c) {
        for (Index k = i; k < i + length; ++k)
          pixels_[k * pitch_ + c] = image[c * area + pixel_offsets[k]];
      }
    }
  }

  const TensorShape shape_;
  const Index pitch_;
  const std::vector<Index> offsets_;
  Buffer<T> pixels_, chunks_, sums_;
};

}  // namespace

template <class Pixel, class T>
void SecondOrderPool(const Pixel* input, TensorShape shape, Size grid, T* output, int n_threads) {
  const Index n_cells = shape.count * grid.area(), size = shape.channels * shape.channels;
  const Index n_parts = CeilDiv(GetCellRegion(shape.size, grid, 0).size().area(), kPixelsPerTask);
  const double products = double(shape.count * shape.size.area()) * double(size);
  n_threads = LimitThreadCount(products / kLanes<T>, n_threads);
  PerThread<CellSums<T>> workers(n_threads, shape);
  const auto get_cell = [=](Index task) {
    return GetCellRegion(shape.size, grid, task / n_parts % grid.area());
  };
  const auto sum_part = [&](Index task, int thread) {
    const Index area = get_cell(task).size().area(), part = task % n_parts;
    const Pixel* image = input + task / n_parts / grid.area() * shape.channels * shape.size.area();
    workers[thread].SumPixels(image, get_cell(task), part * area / n_parts,
                              (part + 1) * area / n_parts);
  };
  const auto add_part = [&](Index task, int thread) {
    T* matrix = output + task / n_parts * size;
    if (task % n_parts == 0) std::fill_n(matrix, size, T{0});
    workers[thread].AddToMatrix(matrix, 1 / T(get_cell(task).size().area()));
  };
  if (n_parts > 1) return ParallelInOrder(n_cells * n_parts, n_threads, sum_part, add_part);
  ParallelFor(n_cells, n_threads, [&](Index task, int thread) {
    sum_part(task, thread);
    add_part(task, thread);
  });
}

template void SecondOrderPool(const uint8_t*, TensorShape, Size, float*, int);
template void SecondOrderPool(const uint16_t*, TensorShape, Size, float*, int);
template void SecondOrderPool(const float*, TensorShape, Size, float*, int);
template void SecondOrderPool(const double*, TensorShape, Size, double*, int);

}  // namespace pcanet
