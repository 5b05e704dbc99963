// Prints the peak float32 multiply-adds per second of one core.
#include <chrono>
#include <cstdio>

#include "kernels/simd/simd.hpp"

int main() {
  using namespace pcanet;
  constexpr Index kChains = kRegisterCount - 2, kSteps = 1 << 25;
  const auto start = std::chrono::steady_clock::now();
  volatile float opaque = 0.5f;
  const Vec<float> factor = Broadcast<float>(opaque);
  Vec<float> chains[kChains], total = {};
  for (Vec<float>& chain : chains) chain = Broadcast<float>(opaque);
  for (Index step = 0; step < kSteps; ++step) {
#pragma GCC unroll 32
    for (Vec<float>& chain : chains) chain = Fma(chain, factor, factor);
  }
#pragma GCC unroll 32
  for (const Vec<float>& chain : chains) total += chain;
  opaque = SumLanes(total);
  const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
  std::printf("%g\n", double(kSteps * kChains * kLanes<float>) / seconds.count());
}
