// Helpers for all bindings. The Python layer raises the errors that users see; the checks here
// guarantee that no kernel reads or writes outside its arrays.
#pragma once

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <span>

#include "kernels/base/geometry.hpp"
#include "kernels/base/parallel.hpp"

namespace pcanet {

namespace py = pybind11;
using namespace py::literals;

template <class T>
using Array = py::array_t<T, py::array::c_style>;
using Pair = std::pair<Index, Index>;

inline void Require(bool condition, const char* message) {
  if (!condition) throw std::invalid_argument(message);
}

inline Size ToSize(Pair pair) {
  Require(pair.first > 0 && pair.second > 0, "sizes and strides must be positive");
  return {pair.first, pair.second};
}

inline Pair ToPair(Size size) { return {size.height, size.width}; }

// Formats `shape` like a Python tuple.
inline std::string FormatShape(std::span<const Index> shape) {
  std::string text;
  for (const Index length : shape) text += (text.empty() ? "" : ", ") + std::to_string(length);
  return "(" + text + ")";
}

inline void RequireFits(Size window, Size map) {
  if (window.height <= map.height && window.width <= map.width) return;
  throw std::invalid_argument("the window of size " + FormatShape({{window.height, window.width}}) +
                              " exceeds the map of size " + FormatShape({{map.height, map.width}}));
}

inline TensorShape GetTensorShape(const py::array& array) {
  Require(array.ndim() == 4 && array.shape(1) > 0,
          "expected a (count, channels, height, width) array with at least one channel");
  return {array.shape(0), array.shape(1), ToSize({array.shape(2), array.shape(3)})};
}

inline void RequireShape(const py::array& array, std::initializer_list<Index> shape) {
  const std::span<const Index> actual(array.shape(), array.ndim());
  if (std::ranges::equal(actual, shape)) return;
  throw std::invalid_argument("expected an array of shape " + FormatShape(shape) + ", got " +
                              FormatShape(actual));
}

template <class T>
std::vector<T> ToVector(const Array<T>& array) {
  return {array.data(), array.data() + array.size()};
}

// Runs `kernel` with the GIL released. A pending signal, such as Ctrl-C, cancels it between tasks.
template <class Kernel>
auto RunWithoutGil(Kernel kernel) {
  const py::gil_scoped_release released;
  const InterruptScope interrupts([] {
    const py::gil_scoped_acquire acquired;
    if (PyErr_CheckSignals() != 0) throw py::error_already_set();
  });
  return kernel();
}

// Binds `function` without implicit conversion of its arguments, since results written to a
// converted copy would be lost.
template <class Function, class... Names>
void DefineWithoutConversion(py::module_& module, const char* name, Function* function,
                             Names... arguments) {
  module.def(name, function, py::arg(arguments).noconvert()...);
}

void BindOps(py::module_& module);
void BindPooling(py::module_& module);
void BindHashing(py::module_& module);
void BindMoments(py::module_& module);
void BindMaps(py::module_& module);
void BindAnomaly(py::module_& module);
void BindCnn(py::module_& module);
void BindLinear(py::module_& module);

}  // namespace pcanet
