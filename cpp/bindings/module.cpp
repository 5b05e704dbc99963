// Defines the extension module and the attributes that describe its build.
#include "common.hpp"
#include "kernels/simd/isa.hpp"

namespace pcanet {
namespace {

// Returns the instruction sets that this CPU supports, slowest first.
std::vector<std::string> GetSupportedIsas() {
  std::vector<std::string> isas = {"baseline"};
#if defined(__x86_64__)
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") ||
      !__builtin_cpu_supports("bmi2"))
    return isas;
  isas.push_back("avx2");
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl")) {
    if (__builtin_cpu_supports("avx512vbmi2") || __builtin_cpu_supports("avx512vnni"))
      isas.push_back("avx512-plain");
    isas.push_back("avx512");
  }
#endif
  return isas;
}

void BindCore(py::module_& module) {
  InstallForkHandler();
  module.attr("compiler") = __VERSION__;
  module.attr("vector_bytes") = GetVectorBytes();
#ifdef _OPENMP
  module.attr("has_openmp") = true;
#else
  module.attr("has_openmp") = false;
#endif
  module.def("get_supported_isas", GetSupportedIsas);
  module.def("get_default_thread_count", GetDefaultThreadCount);
  module.def("disable_extensions", [] { extensions_allowed = false; });
  BindOps(module);
  BindPooling(module);
  BindHashing(module);
  BindMoments(module);
  BindMaps(module);
  BindAnomaly(module);
  BindCnn(module);
  BindLinear(module);
}

}  // namespace
}  // namespace pcanet

// This object file is linked into each of the modules, and Python calls the entry point whose name
// matches the module's file name.
PYBIND11_MODULE(_core_baseline, module) { pcanet::BindCore(module); }
PYBIND11_MODULE(_core_avx2, module) { pcanet::BindCore(module); }
PYBIND11_MODULE(_core_avx512, module) { pcanet::BindCore(module); }
