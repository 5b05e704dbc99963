#include "im2col.hpp"

#include "kernels/base/buffer.hpp"
#include "kernels/base/parallel.hpp"
#include "kernels/simd/simd.hpp"

namespace pcanet {
namespace {

// Computes the mean of the patch that starts at each column of `band`. The sums are in double, so
// the mean of a constant float32 patch is exact.
template <class T>
void ComputePatchMeans(const T* band, Index width, Size patch, double* __restrict column_sums,
                       double* __restrict sums, T* __restrict means) {
  const Index count = width - patch.width + 1;
  std::copy_n(band, width, column_sums);
  for (Index i = 1; i < patch.height; ++i) {
    for (Index x = 0; x < width; ++x) column_sums[x] += band[i * width + x];
  }
  std::copy_n(column_sums, count, sums);
  for (Index j = 1; j < patch.width; ++j) {
    for (Index x = 0; x < count; ++x) sums[x] += column_sums[x + j];
  }
  for (Index x = 0; x < count; ++x) means[x] = T(sums[x] / double(patch.area()));
}

// Copies one patch in chunks of kChunk values. A chunk may overrun a patch row in both the input
// and the output, where the next row overwrites the excess.
template <Index kChunk, class T>
PCANET_INLINE inline void CopyPatch(const T* corner, TensorShape shape, Size patch, const T* means,
                                    T* out) {
  for (Index c = 0; c < shape.channels; ++c) {
    const T mean = means[c * shape.size.width];
    const T* row = corner + c * shape.size.area();
    for (Index i = 0; i < patch.height; ++i, row += shape.size.width, out += patch.width) {
      Store(out, Load<T, kChunk>(row) - mean);
      for (Index j = kChunk; j < patch.width; j += kChunk)
        Store(out + j, Load<T, kChunk>(row + j) - mean);
    }
  }
}

template <Index kChunk, class T>
void Im2colInChunks(const T* input, TensorShape shape, Size patch, Size stride, bool remove_mean,
                    T* output, int n_threads) {
  const Size count = CountWindows(shape.size, patch, stride);
  const Index width = shape.size.width, length = shape.channels * patch.area();
  const Index image_size = shape.channels * shape.size.area();
  const Index last_corner = shape.count * image_size - (shape.channels - 1) * shape.size.area() -
                            (patch.height - 1) * width - RoundUp(patch.width, kChunk);
  ParallelRanges(
      shape.count * count.height, count.width * length, n_threads,
      [=](Index begin, Index end, int) {
        Buffer<double> sums(2 * width);
        Buffer<T> means(shape.channels * width);
        const Index last_target = (end * count.width - 1) * length - kChunk;
        for (Index band = begin; band < end; ++band) {
          const Index start =
              band / count.height * image_size + band % count.height * stride.height * width;
          for (Index c = 0; remove_mean && c < shape.channels; ++c) {
            ComputePatchMeans(input + start + c * shape.size.area(), width, patch, &sums[0],
                              &sums[width], &means[c * width]);
          }
          for (Index x = 0; x < count.width; ++x) {
            const Index column = x * stride.width, target = (band * count.width + x) * length;
            if (start + column <= last_corner && target <= last_target) {
              CopyPatch<kChunk>(input + start + column, shape, patch, &means[column],
                                output + target);
            } else {
              CopyPatch<1>(input + start + column, shape, patch, &means[column], output + target);
            }
          }
        }
      });
}

}  // namespace

template <class T>
void Im2col(const T* input, TensorShape shape, Size patch, Size stride, bool remove_mean, T* output,
            int n_threads) {
  constexpr Index kShortChunk = std::min<Index>(4, kLanes<T>),
                  kLongChunk = std::min<Index>(8, kLanes<T>);
  const auto kernel =
      patch.width <= kShortChunk ? Im2colInChunks<kShortChunk, T> : Im2colInChunks<kLongChunk, T>;
  kernel(input, shape, patch, stride, remove_mean, output, n_threads);
}

template void Im2col(const float*, TensorShape, Size, Size, bool, float*, int);
template void Im2col(const double*, TensorShape, Size, Size, bool, double*, int);

}  // namespace pcanet
