#include "resize.hpp"

#include "buffer.hpp"
#include "kernels/simd/simd.hpp"
#include "parallel.hpp"

namespace pcanet {
namespace {

constexpr Index kResizedRowsPerTask = 64;

// Bytes are summed in fixed point, and floats in double precision.
template <class Pixel>
using ResizeSum = std::conditional_t<std::is_integral_v<Pixel>, int32_t, double>;

// The filters along one axis, applied to vectors of sums.
template <class Sum>
class ResizePass {
  static constexpr bool kIsFixedPoint = std::is_integral_v<Sum>;
  static constexpr int kFractionBits = 22;

 public:
  ResizePass(Index input_length, Index output_length, ResamplingKernel kernel) {
    filters_.Reset(input_length, output_length, kernel);
    for (const double weight : filters_.weights)
      weights_.push_back(Sum(kIsFixedPoint ? std::round(weight * (1 << kFractionBits)) : weight));
  }

  Index GetStart(Index position) const { return filters_.starts[position]; }
  Index GetEnd(Index position) const { return GetStart(position) + filters_.n_taps; }

  // Returns the rounded output at `position`, whose inputs start at `input`, `stride` values apart.
  PCANET_INLINE Vec<Sum> ApplyFilter(Index position, const Sum* input, Index stride) const {
    const Sum* weights = &weights_[position * filters_.n_taps];
    Vec<Sum> sum = {};
    for (Index i = 0; i < filters_.n_taps; ++i) sum += Load(input + i * stride) * weights[i];
    if constexpr (kIsFixedPoint) {
      sum = (sum + (1 << (kFractionBits - 1))) >> kFractionBits;
      return Min(Max(sum, Vec<Sum>{}), Broadcast<Sum>(255));
    } else {
      return __builtin_convertvector(__builtin_convertvector(sum, Vec<float, kLanes<Sum>>),
                                     Vec<Sum>);
    }
  }

 private:
  AxisFilters<double> filters_;
  std::vector<Sum> weights_;
};

// Transposes the `n_tiles` square tiles of kLanes<Sum> rows, whose corners are `step` values apart.
template <class Sum>
PCANET_NOINLINE void TransposeTiles(Index n_tiles, const Sum* input, Index input_pitch,
                                    Index input_step, Sum* output, Index output_pitch,
                                    Index output_step) {
  for (; n_tiles > 0; --n_tiles, input += input_step, output += output_step) {
    std::array<Vec<Sum>, kLanes<Sum>> tile;
    for (Index i = 0; i < kLanes<Sum>; ++i) tile[i] = Load(input + i * input_pitch);
    Transpose(tile);
    for (Index i = 0; i < kLanes<Sum>; ++i) Store(output + i * output_pitch, tile[i]);
  }
}

// Holds the scratch memory of one thread. In the horizontal pass, each vector lane holds a row.
template <class Pixel>
class BandResizer {
  using Sum = ResizeSum<Pixel>;
  static constexpr Index N = kLanes<Sum>;

 public:
  BandResizer(const TensorShape& shape, const Size& size, const ResizePass<Sum>& horizontal,
              const ResizePass<Sum>& vertical)
      : horizontal_(horizontal),
        vertical_(vertical),
        channels_(shape.channels),
        input_length_(shape.size.width * channels_),
        output_length_(size.width * channels_),
        input_pitch_(RoundUp(input_length_, N)),
        output_pitch_(RoundUp(output_length_, N)),
        rows_(N * std::max(input_pitch_, output_pitch_)),
        columns_(N * input_pitch_) {}

  // Writes rows [top, bottom) of the resized `image`.
  void ResizeRows(const Pixel* image, Index top, Index bottom, Pixel* output) {
    const Index first = vertical_.GetStart(top), count = vertical_.GetEnd(bottom - 1) - first;
    Sum* band = band_.AllocateUninitialized(RoundUp(count, N) * output_pitch_);
    for (Index y = 0; y < count; y += N) {
      FilterRows(image + (first + y) * input_length_, std::min(N, count - y),
                 band + y * output_pitch_);
    }
    for (Index y = top; y < bottom; ++y) {
      const Sum* input = band + (vertical_.GetStart(y) - first) * output_pitch_;
      for (Index x = 0; x < output_pitch_; x += N)
        Store(&rows_[x], vertical_.ApplyFilter(y, input + x, output_pitch_));
      std::copy_n(rows_.data(), output_length_, output + y * output_length_);
    }
  }

 private:
  // Filters `n_rows` rows of `input`, and writes N rows of `output`.
  void FilterRows(const Pixel* input, Index n_rows, Sum* output) {
    const bool is_identity = input_length_ == output_length_;
    Sum *rows = is_identity ? output : rows_.data(), *columns = columns_.data();
    for (Index y = 0; y < n_rows; ++y)
      std::copy_n(input + y * input_length_, input_length_, rows + y * input_pitch_);
    if (is_identity) return;
    TransposeTiles(input_pitch_ / N, rows, input_pitch_, N, columns, N, N * N);
    const Index pixel_size = channels_ * N;
    for (Index x = 0; x < output_length_ / channels_; ++x) {
      const Sum* pixel = columns + horizontal_.GetStart(x) * pixel_size;
      for (Index c = 0; c < pixel_size; c += N)
        Store(rows + x * pixel_size + c, horizontal_.ApplyFilter(x, pixel + c, pixel_size));
    }
    TransposeTiles(output_pitch_ / N, rows, N, N * N, output, output_pitch_, N);
  }

  const ResizePass<Sum>&horizontal_, &vertical_;
  const Index channels_, input_length_, output_length_, input_pitch_, output_pitch_;
  Buffer<Sum> rows_, columns_, band_;
};

}  // namespace

template <class Pixel>
void ResizeImages(const Pixel* input, TensorShape shape, Size size, ResamplingKernel kernel,
                  Pixel* output, int n_threads) {
  const ResizePass<ResizeSum<Pixel>> horizontal(shape.size.width, size.width, kernel),
      vertical(shape.size.height, size.height, kernel);
  const Index n_bands = CeilDiv(size.height, kResizedRowsPerTask);
  const Index input_size = shape.size.area() * shape.channels,
              output_size = size.area() * shape.channels;
  PerThread<BandResizer<Pixel>> resizers(n_threads, shape, size, horizontal, vertical);
  ParallelRanges(shape.count * n_bands, (input_size + output_size) / n_bands, n_threads,
                 [&](Index begin, Index end, int thread) {
                   for (Index task = begin; task < end; ++task) {
                     const Index image = task / n_bands, top = task % n_bands * kResizedRowsPerTask;
                     resizers[thread].ResizeRows(input + image * input_size, top,
                                                 std::min(top + kResizedRowsPerTask, size.height),
                                                 output + image * output_size);
                   }
                 });
}

template void ResizeImages(const uint8_t*, TensorShape, Size, ResamplingKernel, uint8_t*, int);
template void ResizeImages(const float*, TensorShape, Size, ResamplingKernel, float*, int);

}  // namespace pcanet
