// code = sum over filters l of 2^(L - 1 - l) [response l > 0]
#pragma once

#include "kernels/base/geometry.hpp"

namespace pcanet {

inline constexpr Index kMaxCodeBits = 16;

template <class T, class Code>
void BinaryHash(const T* responses, TensorShape shape, Code* codes, int n_threads);

}  // namespace pcanet
