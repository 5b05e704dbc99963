#include "pooling.hpp"

#include "kernels/base/parallel.hpp"
#include "kernels/gemm/register_tile.hpp"

namespace pcanet {
namespace {

// Blocks are numbered in output order and processed in chunks, which consist of segments of output
// rows.
template <class T>
class PlanePooler {
 public:
  PlanePooler(const PoolingLayout& layout, const Pooling& pooling)
      : layout_(layout),
        pooling_(pooling),
        output_size_(CountWindows(layout.size, pooling.window, pooling.stride)),
        offsets_(MakeWindowOffsets(1, 0, pooling.window.height, layout.pitch, pooling.window.width,
                                   layout.interleave)),
        block_pooler_(pooling),
        corners_(block_pooler_.capacity()) {}

  void Forward(const T* input, Index begin, Index end, T* output) {
    for (Index first = begin; first < end; first += block_pooler_.capacity()) {
      const Index count = std::min(block_pooler_.capacity(), end - first);
      GatherBlocks(input, first, count);
      std::copy_n(block_pooler_.PoolBlocks(count, first, false), count, output + first);
    }
  }

  void Decompose(const T* input, Index begin, Index end, T* output) {
    const Index n_values = std::min(pooling_.window.height, pooling_.window.width);
    for (Index first = begin; first < end; first += block_pooler_.capacity()) {
      const Index count = std::min(block_pooler_.capacity(), end - first);
      GatherBlocks(input, first, count);
      block_pooler_.DecomposeBlocks(count);
      for (Index j = 0; j < n_values; ++j) {
        const T* values = block_pooler_.elements(j);
        for (Index i = 0; i < count; ++i) output[(first + i) * n_values + j] = values[i];
      }
    }
  }

  void Backward(const T* output_gradient, const T* input, Index begin, Index end,
                T* input_gradient) {
    for (Index first = begin; first < end; first += block_pooler_.capacity()) {
      const Index count = std::min(block_pooler_.capacity(), end - first);
      if (pooling_.method != PoolMethod::kMean) GatherBlocks(input, first, count);
      block_pooler_.PoolBlocks(count, first, true);
      const T* gradient = output_gradient + first;
      ForEachTransposeTile(
          first, count, [&]<Index N>(Index e, Index i, const Index* corners) PCANET_INLINE {
            std::array<Vec<T, N>, N> tile;
            for (Index j = 0; j < N; ++j)
              tile[j] = Load<T, N>(block_pooler_.elements(e + j) + i) * Load<T, N>(gradient + i);
            Transpose(tile);
            for (Index j = 0; j < N; ++j) {
              T* target = input_gradient + corners[j] + offsets_[e];
              Store(target, Load<T, N>(target) + tile[j]);
            }
          });
    }
  }

 private:
  // Calls body(index in the chunk, input offset of the row, first index in the row, length) for
  // each row segment of blocks [first, first + count).
  template <class Body>
  void ForEachSegment(Index first, Index count, Body body) const {
    const Index row_length = output_size_.width * layout_.interleave, n_rows = output_size_.height;
    const Index row_step = pooling_.stride.height * layout_.pitch,
                plane_step = layout_.size.height * layout_.pitch;
    Index x = first % row_length, y = first / row_length % n_rows;
    Index plane = first / row_length / n_rows * plane_step;
    for (Index done = 0; done < count; x = 0) {
      const Index length = std::min(row_length - x, count - done);
      body(done, plane + y * row_step, x, length);
      done += length;
      if (++y == n_rows) y = 0, plane += plane_step;
    }
  }

  void FindCorners(Index first, Index count) {
    const Index image_mask = layout_.interleave - 1, stride = pooling_.stride.width;
    Index* corners = corners_.data();
    ForEachSegment(first, count, [=](Index index, Index row, Index x, Index length) {
      for (Index i = 0; i < length; i += kLanes<Index>) {
        const Vec<Index> position = Iota(x + i);
        Store(corners + index + i,
              row + (position & ~image_mask) * stride + (position & image_mask));
      }
    });
  }

  // Covers a chunk with tiles of N adjacent elements of N blocks, which can be transposed in
  // registers. Calls body.operator()<N>(first element, first block in the chunk, input offsets of
  // those blocks).
  template <class Body>
  void ForEachTransposeTile(Index first, Index count, Body body) {
    FindCorners(first, count);
    const Index* corners = corners_.data();
    const auto visit_tiles = [&]<Index N>(Index e, Index end) PCANET_INLINE {
      for (; e + N <= end; e += N) {
        Index i = 0;
#pragma GCC unroll 2
        for (; i + N <= count; i += N) body.template operator()<N>(e, i, corners + i);
        for (; i < count; ++i) {
          for (Index j = 0; j < N; ++j) body.template operator()<1>(e + j, i, corners + i);
        }
      }
      return e;
    };
    for (Index e = 0; e < std::ssize(offsets_);) {
      const Index end = e + pooling_.window.width;
      if (layout_.interleave == 1) {
        e = visit_tiles.template operator()<std::min<Index>(8, kLanes<T>)>(e, end);
        e = visit_tiles.template operator()<std::min<Index>(4, kLanes<T>)>(e, end);
      }
      e = visit_tiles.template operator()<1>(e, end);
    }
  }

  void GatherBlocks(const T* input, Index first, Index count) {
    const bool is_2x2 =
        pooling_.window == Size{2, 2} && pooling_.stride.width == 2 && layout_.interleave == 1;
    const Index n_blocks = layout_.count * output_size_.area();
    // GatherPairs reads up to two vectors past a segment, so it cannot process the last blocks of
    // the array.
    if (is_2x2 && first + count + kLanes<T> <= n_blocks) {
      return GatherPairs(input, first, count);
    }
    ForEachTransposeTile(first, count,
                         [&]<Index N>(Index e, Index i, const Index* corners) PCANET_INLINE {
                           std::array<Vec<T, N>, N> tile;
                           for (Index j = 0; j < N; ++j)
                             tile[j] = Load<T, N>(input + corners[j] + offsets_[e]);
                           Transpose(tile);
                           for (Index j = 0; j < N; ++j)
                             Store(block_pooler_.elements(e + j) + i, tile[j]);
                         });
  }

  // Gathers 2x2 blocks with vector shuffles, since scalar copies would dominate their cost.
  void GatherPairs(const T* input, Index first, Index count) {
    T* const elements[] = {block_pooler_.elements(0), block_pooler_.elements(1),
                           block_pooler_.elements(2), block_pooler_.elements(3)};
    const Index pitch = layout_.pitch;
    ForEachSegment(first, count, [=](Index index, Index row, Index x, Index length) {
      for (Index i = 0; i < length; i += kLanes<T>) {
        for (Index r = 0; r < 2; ++r) {
          const T* source = input + row + r * pitch + 2 * (x + i);
          const Vec<T> low = Load(source), high = Load(source + kLanes<T>);
          Store(elements[2 * r] + index + i, DeinterleaveLanes<0>(low, high));
          Store(elements[2 * r + 1] + index + i, DeinterleaveLanes<1>(low, high));
        }
      }
    });
  }

  const PoolingLayout& layout_;
  const Pooling& pooling_;
  const Size output_size_;
  const std::vector<Index> offsets_;
  BlockPooler<T> block_pooler_;
  Buffer<Index> corners_;
};

Index EstimateCyclesPerBlock(const Pooling& pooling) {
  const Index side = std::min(pooling.window.height, pooling.window.width);
  return pooling.window.area() *
         (pooling.method == PoolMethod::kSpectral && side > 2 ? 2 * side : 2);
}

// Calls `method` on ranges that cover all blocks. A range holds whole vectors, since a part of one
// takes as long.
template <class T>
void ForEachBlockRange(void (PlanePooler<T>::*method)(const T*, Index, Index, T*), const T* input,
                       const PoolingLayout& layout, const Pooling& pooling, T* output,
                       int n_threads) {
  const Index n_blocks = layout.count *
                         CountWindows(layout.size, pooling.window, pooling.stride).area() *
                         layout.interleave;
  const Index step = BlockPooler<T>::GetMinChunkSize(pooling);
  PerThread<PlanePooler<T>> poolers(n_threads, layout, pooling);
  ParallelRanges(CeilDiv(n_blocks, step), step * EstimateCyclesPerBlock(pooling), n_threads,
                 [&](Index begin, Index end, int thread) {
                   (poolers[thread].*method)(input, begin * step, std::min(end * step, n_blocks),
                                             output);
                 });
}

}  // namespace

template <class T>
void PoolForward(const T* input, const PoolingLayout& layout, const Pooling& pooling, T* output,
                 int n_threads) {
  ForEachBlockRange(&PlanePooler<T>::Forward, input, layout, pooling, output, n_threads);
}

template <class T>
void ComputeBlockSingularValues(const T* input, const PoolingLayout& layout, const Pooling& pooling,
                                T* output, int n_threads) {
  ForEachBlockRange(&PlanePooler<T>::Decompose, input, layout, pooling, output, n_threads);
}

template <class T>
void PoolBackward(const T* output_gradient, const T* input, const PoolingLayout& layout,
                  const Pooling& pooling, T* input_gradient, int n_threads) {
  const Size count = CountWindows(layout.size, pooling.window, pooling.stride);
  const Index row_length = count.width * layout.interleave,
              n_blocks = layout.count * count.height * row_length;
  // The bands of rows depend only on the shapes. If windows overlap, a band shares pixels only with
  // its two neighbors, so the even bands are processed first and then the odd ones.
  const Index overlap = CeilDiv(pooling.window.height, pooling.stride.height);
  const Index min_band_size = std::max(CeilDiv(kMinTaskCycles, EstimateCyclesPerBlock(pooling)),
                                       BlockPooler<T>::GetMinChunkSize(pooling));
  const Index band_size = std::max(overlap, CeilDiv(min_band_size, row_length)) * row_length;
  const Index n_phases = overlap > 1 ? 2 : 1;
  PerThread<PlanePooler<T>> poolers(n_threads, layout, pooling);
  for (Index phase = 0; phase < n_phases; ++phase) {
    ParallelRanges(CeilDiv(CeilDiv(n_blocks, band_size) - phase, n_phases),
                   band_size * EstimateCyclesPerBlock(pooling), n_threads,
                   [&](Index begin, Index end, int thread) {
                     for (Index i = begin; i < end; ++i) {
                       const Index first = (i * n_phases + phase) * band_size;
                       poolers[thread].Backward(output_gradient, input, first,
                                                std::min(first + band_size, n_blocks),
                                                input_gradient);
                     }
                   });
  }
}

template void ComputeBlockSingularValues(const float*, const PoolingLayout&, const Pooling&, float*,
                                         int);
template void ComputeBlockSingularValues(const double*, const PoolingLayout&, const Pooling&,
                                         double*, int);
template void PoolForward(const float*, const PoolingLayout&, const Pooling&, float*, int);
template void PoolForward(const double*, const PoolingLayout&, const Pooling&, double*, int);
template void PoolBackward(const float*, const float*, const PoolingLayout&, const Pooling&, float*,
                           int);
template void PoolBackward(const double*, const double*, const PoolingLayout&, const Pooling&,
                           double*, int);

}  // namespace pcanet
