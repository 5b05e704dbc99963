#include "activations.hpp"

#include "buffer.hpp"
#include "kernels/simd/vector_math.hpp"

namespace pcanet {

template <class T>
void ApplySigmoid(T* values, Index count) {
  const auto compute_sigmoid = [](Vec<T> x) PCANET_INLINE {
    const Vec<T> limit = Broadcast(T(30));
    return Sigmoid(Min(limit, Max(-limit, x)));  // this order propagates NaN
  };
  Index i = 0;
  for (; i + kLanes<T> <= count; i += kLanes<T>)
    Store(values + i, compute_sigmoid(Load(values + i)));
  T tail[kLanes<T>] = {};
  std::copy(values + i, values + count, tail);
  if (i < count) StoreUpTo(values + i, compute_sigmoid(Load(tail)), count - i);
}

template void ApplySigmoid(float*, Index);
template void ApplySigmoid(double*, Index);

void ComputeSoftmax(const float* logits, Index n_rows, Index n_columns, double* out) {
  constexpr Index N = kFloatLanes;
  const Index length = RoundUp(n_columns, N);
  const Buffer<float> buffer(length);
  float* row = buffer.data();
  for (; n_rows > 0; --n_rows, logits += n_columns, out += n_columns) {
    Store(row + length - N, Broadcast(-INFINITY));  // the padding has probability 0
    std::copy_n(logits, n_columns, row);
    FloatVec maxima = Load(row);
    for (Index j = N; j < length; j += N) maxima = Max(maxima, Load(row + j));
    const float maximum = std::ranges::max(std::bit_cast<std::array<float, N>>(maxima));
    Vec<double> sums = {};
    for (Index j = 0; j < length; j += N) Store(row + j, Exp(Load(row + j) - maximum));
    for (Index j = 0; j < length; j += kLanes<double>) sums += LoadAs<double>(row + j);
    const double factor = 1 / SumLanes(sums);
    for (Index j = 0; j < n_columns; ++j) out[j] = row[j] * factor;
  }
}

}  // namespace pcanet
