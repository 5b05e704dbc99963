#include "binary_hash.hpp"

#include "kernels/base/parallel.hpp"
#include "kernels/simd/simd.hpp"

namespace pcanet {

template <class T, class Code>
void BinaryHash(const T* responses, TensorShape shape, Code* codes, int n_threads) {
  constexpr Index kChunkSize = 1024;  // pixels per chunk, whose codes fit the L1 cache
  using Bits = std::conditional_t<std::is_integral_v<T>, Code, Lane<decltype(Vec<T>{} > 0)>>;
  const Index area = shape.size.area(), chunks_per_image = CeilDiv(area, kChunkSize);
  const Index cycles = std::min(area, kChunkSize) * shape.channels * Index(sizeof(T)) / 16;
  ParallelRanges(shape.count * chunks_per_image, cycles, n_threads,
                 [=](Index begin, Index end, int) {
                   for (Index chunk = begin; chunk < end; ++chunk) {
                     const Index image = chunk / chunks_per_image,
                                 first = chunk % chunks_per_image * kChunkSize,
                                 count = std::min(kChunkSize, area - first);
                     alignas(kVectorBytes) Bits bits[kChunkSize];
                     std::fill_n(bits, count, 0);
                     for (Index l = 0; l < shape.channels; ++l) {
                       const T* plane = responses + (image * shape.channels + l) * area + first;
                       for (Index i = 0; i < count; ++i)
                         bits[i] = Bits(2 * bits[i] + (plane[i] > 0));
                     }
                     std::copy_n(bits, count, codes + image * area + first);
                   }
                 });
}

template void BinaryHash(const uint8_t*, TensorShape, uint8_t*, int);
template void BinaryHash(const uint8_t*, TensorShape, uint16_t*, int);
template void BinaryHash(const uint16_t*, TensorShape, uint8_t*, int);
template void BinaryHash(const uint16_t*, TensorShape, uint16_t*, int);
template void BinaryHash(const float*, TensorShape, uint8_t*, int);
template void BinaryHash(const float*, TensorShape, uint16_t*, int);
template void BinaryHash(const double*, TensorShape, uint8_t*, int);
template void BinaryHash(const double*, TensorShape, uint16_t*, int);

}  // namespace pcanet
