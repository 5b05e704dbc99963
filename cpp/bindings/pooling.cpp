// Bindings for pooling and its gradient.
#include "kernels/pooling/pooling.hpp"

#include "common.hpp"

namespace pcanet {
namespace {

Pooling MakePooling(PoolMethod method, Pair window, Pair stride, double p, bool training,
                    uint64_t seed, bool copy_gradient) {
  return {method, ToSize(window), ToSize(stride), p, training, seed, copy_gradient};
}

// Returns the layout of the (count, height, width) array `x`, after checking that each row of
// `pooled` has `n_values` values per window.
PoolingLayout ValidatePoolingLayout(const py::array& x, const Pooling& pooling,
                                    const py::array& pooled, Index n_values = 1) {
  Require(x.ndim() == 3, "expected a (count, height, width) array");
  const Size size = {x.shape(1), x.shape(2)};
  RequireFits(pooling.window, size);
  const Size count = CountWindows(size, pooling.window, pooling.stride);
  RequireShape(pooled, {x.shape(0), count.height, count.width * n_values});
  return {x.shape(0), size, size.width, 1};
}

template <class T>
void PyPoolForward(Array<T> x, const Pooling& pooling, Array<T> out, int n_threads) {
  const PoolingLayout layout = ValidatePoolingLayout(x, pooling, out);
  T* values = out.mutable_data();
  RunWithoutGil([&] { PoolForward(x.data(), layout, pooling, values, n_threads); });
}

template <class T>
void PyPoolBackward(Array<T> gradient, Array<T> x, const Pooling& pooling, Array<T> out,
                    int n_threads) {
  const PoolingLayout layout = ValidatePoolingLayout(x, pooling, gradient);
  RequireShape(out, {x.shape(0), x.shape(1), x.shape(2)});
  T* sums = out.mutable_data();
  RunWithoutGil([&] { PoolBackward(gradient.data(), x.data(), layout, pooling, sums, n_threads); });
}

template <class T>
void PyBlockSingularValues(Array<T> x, const Pooling& pooling, Array<T> out, int n_threads) {
  Require(pooling.method == PoolMethod::kSpectral, "expected spectral pooling");
  const PoolingLayout layout =
      ValidatePoolingLayout(x, pooling, out, std::min(pooling.window.height, pooling.window.width));
  T* values = out.mutable_data();
  RunWithoutGil([&] { ComputeBlockSingularValues(x.data(), layout, pooling, values, n_threads); });
}

template <class T>
void BindPoolingForType(py::module_& module) {
  DefineWithoutConversion(module, "block_singular_values", PyBlockSingularValues<T>, "x", "pooling",
                          "out", "n_threads");
  DefineWithoutConversion(module, "pool", PyPoolForward<T>, "x", "pooling", "out", "n_threads");
  DefineWithoutConversion(module, "pool_backward", PyPoolBackward<T>, "grad", "x", "pooling", "out",
                          "n_threads");
}

}  // namespace

void BindPooling(py::module_& module) {
  py::enum_<PoolMethod>(module, "PoolMethod", py::module_local())
      .value("spectral", PoolMethod::kSpectral)
      .value("max", PoolMethod::kMax)
      .value("mean", PoolMethod::kMean)
      .value("lp", PoolMethod::kLp)
      .value("stochastic", PoolMethod::kStochastic);
  py::class_<Pooling>(module, "Pooling", py::module_local())
      .def(py::init(&MakePooling), "method"_a, "window"_a, "stride"_a, "p"_a, "training"_a,
           "seed"_a, "copy_gradient"_a)
      .def_property_readonly("window", [](const Pooling& p) { return ToPair(p.window); })
      .def_property_readonly("stride", [](const Pooling& p) { return ToPair(p.stride); });
  BindPoolingForType<float>(module);
  BindPoolingForType<double>(module);
}

}  // namespace pcanet
