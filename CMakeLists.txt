cmake_minimum_required(VERSION 3.20...3.31)
project(pcanet LANGUAGES CXX)

option(PCANET_OPENMP "Use OpenMP where the compiler has it" ON)
option(PCANET_WERROR "Enable compiler warnings, and treat them as errors" OFF)
option(PCANET_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_INTERPROCEDURAL_OPTIMIZATION OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_OPTIMIZE_DEPENDENCIES ON)

# Each target is one translation unit, which parses the headers and instantiates each template once.
# Names in anonymous namespaces must therefore be unique across the kernels' source files.
option(CMAKE_UNITY_BUILD "Turn off to recompile single files during development" ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
# GCC mistakes the source files that a unity build includes for headers.
add_compile_options($<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)
find_package(Eigen3 CONFIG REQUIRED PATH_SUFFIXES cmeel.prefix/share/eigen3/cmake)
if(PCANET_OPENMP)
  find_package(OpenMP)
endif()

add_compile_definitions(EIGEN_DONT_PARALLELIZE EIGEN_MPL2_ONLY)
add_compile_options(-ffp-contract=off -fno-math-errno)
# These shorten the compilation and leave the object code unchanged: GCC collects garbage less
# often, and only builds that enforce the warnings run their analyses.
add_compile_options(-pipe $<$<CXX_COMPILER_ID:GNU>:--param=ggc-min-heapsize=524288>
                    "$<IF:$<BOOL:${PCANET_WERROR}>,-Wall;-Wextra;-Werror,-w>")
include_directories(cpp)
link_libraries($<TARGET_NAME_IF_EXISTS:OpenMP::OpenMP_CXX>)
if(PCANET_SANITIZE)
  # AddressSanitizer reports the invalid accesses that the omitted checks anticipate, and they would
  # double the compilation time.
  add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all -g1
                      -fno-sanitize=null,object-size,pointer-overflow,vptr)
  add_link_options(-fsanitize=address,undefined)
endif()

# With GCC, -O2 plus these passes of -O3 gives equally fast kernels in far less time.
if(PCANET_SANITIZE)
  set(optimize_for_speed -O1)
elseif(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  set(optimize_for_speed -O2 -fvect-cost-model=dynamic -fpeel-loops -funswitch-loops
                         -floop-unroll-and-jam --param=vect-epilogues-nomask=0)
endif()

file(GLOB binding_sources CONFIGURE_DEPENDS cpp/bindings/*.cpp)
file(GLOB kernel_sources CONFIGURE_DEPENDS cpp/kernels/*/*.cpp)
set(eigen_sources ${PROJECT_SOURCE_DIR}/cpp/kernels/pooling/large_svd.cpp)
list(REMOVE_ITEM kernel_sources ${eigen_sources})

function(add_eigen_kernels isa)
  add_library(eigen_${isa} OBJECT ${eigen_sources})
  target_compile_options(eigen_${isa} PRIVATE ${ARGN} $<$<BOOL:${PCANET_SANITIZE}>:-O0>)
  target_link_libraries(eigen_${isa} PRIVATE Eigen3::Eigen)
endfunction()

# Each instruction set gets a module of its own. In a shared module the linker would merge their
# inline functions, and an older CPU could then execute instructions that it lacks. The linker keeps
# the first copy of an inline function, so the optimized kernels precede the bindings.
function(add_core isa eigen_isa)
  pybind11_add_module(_core_${isa} NO_EXTRAS ${kernel_sources})
  target_compile_options(_core_${isa} PRIVATE ${ARGN})
  target_link_libraries(_core_${isa} PRIVATE $<TARGET_OBJECTS:eigen_${eigen_isa}>
                                             $<TARGET_OBJECTS:bindings>)
  install(TARGETS _core_${isa} DESTINATION pcanet)
endfunction()

# The licences of the two libraries that are compiled in, from the build requirements. Eigen's wheel
# lacks the text of its licence, the MPL 2.0, which pathspec's has.
function(install_licence distribution name)
  execute_process(
    COMMAND ${Python_EXECUTABLE} -c "from importlib.metadata import files
print(next(f.locate() for f in files('${distribution}') if f.name == 'LICENSE'), end='')"
    OUTPUT_VARIABLE licence COMMAND_ERROR_IS_FATAL ANY)
  install(FILES ${licence} DESTINATION ${SKBUILD_METADATA_DIR}/licenses RENAME ${name})
endfunction()

if(SKBUILD_METADATA_DIR)
  install_licence(pybind11 pybind11.txt)
  install_licence(pathspec Eigen.txt)
endif()

# The bindings do not depend on the instruction set, and only check arguments. Below -O1, each call
# would take tens of microseconds longer.
add_library(bindings OBJECT ${binding_sources})
target_compile_definitions(bindings PRIVATE PCANET_BINDINGS)
target_compile_options(bindings PRIVATE $<IF:$<BOOL:${PCANET_SANITIZE}>,-O0,-O1>)
target_link_libraries(bindings PRIVATE pybind11::module)

# Ninja starts the targets in the order of their definition, so the fastest to compile come last.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  # The baseline and AVX2 kernels are always built, so every build runs on any x86-64 CPU. The
  # AVX-512 kernels are built by default if this CPU can run them, and always for release wheels.
  include(CheckCXXSourceRuns)
  if(NOT DEFINED PCANET_AVX512)
    check_cxx_source_runs("int main() { return !__builtin_cpu_supports(\"avx512f\"); }" HAS_AVX512)
  endif()
  option(PCANET_AVX512 "Build the AVX-512 kernels" ${HAS_AVX512})

  set(avx2 -mavx2 -mfma -mbmi -mbmi2 -mpopcnt)
  set(avx512 ${avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl -mprefer-vector-width=512)
  if(PCANET_AVX512)
    add_core(avx512 avx2 ${avx512} ${optimize_for_speed})
  endif()
  add_core(avx2 avx2 ${avx2} ${optimize_for_speed})
  add_core(baseline baseline -O1)  # only CPUs without AVX2 run it
  add_eigen_kernels(avx2 ${avx2} ${optimize_for_speed})
  add_eigen_kernels(baseline -O1)
else()
  add_core(baseline baseline)
  add_eigen_kernels(baseline)
endif()
