PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python
KERNELS := $(wildcard cpp/kernels/*/*)
SOURCES := $(wildcard cpp/bindings/*) $(KERNELS)
ALL_CPP := $(SOURCES) $(wildcard tests/*/*.cpp bench/*.cpp bench/*/*.cpp)

SITE = $(shell $(BIN)/python -c "import site; print(site.getsitepackages()[0])")
ISA = $(shell $(BIN)/python -c "from pcanet._runtime.native import ISA; print(ISA.removesuffix('-plain'))")

.PHONY: demo test lint docs bench clang sanitize sanitize-threads emulate oldest newest versions

demo: $(VENV)/built
	$(BIN)/pcanet demo

# The PyTorch tests run only after `make .venv/group-torch`.
test: $(VENV)/built $(VENV)/group-test
	$(BIN)/pytest

lint: $(VENV)/built $(VENV)/group-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/clang-format --dry-run --Werror $(ALL_CPP)

docs: $(VENV)/built $(VENV)/group-docs
	$(BIN)/sphinx-build --quiet --fail-on-warning docs/api build/api

bench: $(VENV)/built $(VENV)/group-microbench
	$(BIN)/pytest bench/test_kernels.py --benchmark-columns=median,iqr

$(BIN)/uv:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet uv

# Installs one dependency group of pyproject.toml.
$(VENV)/group-%: pyproject.toml | $(BIN)/uv
	$(INSTALL) --group $*
	touch $@

# A fixed build directory without isolation makes rebuilds incremental and lets ccache find its
# entries. Ninja cannot use the job server in MAKEFLAGS.
$(VENV)/built: CMakeLists.txt $(SOURCES) $(VENV)/group-build
	MAKEFLAGS= $(INSTALL) --no-build-isolation --reinstall-package pcanet \
	  --config-settings-package pcanet:build-dir=build/editable --editable .
	touch $@

# Builds only this CPU's core, in the directory $(1) with the CMake options $(2).
define build_core
MAKEFLAGS= $(BIN)/cmake -S . -B $(1) -G Ninja -DCMAKE_MAKE_PROGRAM=$(abspath $(BIN)/ninja) \
  -DCMAKE_PREFIX_PATH=$(SITE) -DPython_EXECUTABLE=$(abspath $(BIN)/python) $(2)
MAKEFLAGS= $(BIN)/cmake --build $(1) --target _core_$(ISA)
endef

CLANG := -DCMAKE_CXX_COMPILER=clang++ -DCMAKE_REQUIRE_FIND_PACKAGE_OpenMP=ON -DPCANET_WERROR=ON
# The kernel, fork and model file tests. The other modules are slow to import.
CORE_TESTS = $(shell grep -rlE --include='test_*.py' 'mark\.(kernels|forks)' tests | sort) \
  tests/persistence -k "kernels or forks or persistence" -m "not spawns"

# Runs those tests on a release build by Clang, with LLVM's OpenMP.
clang: $(VENV)/built $(VENV)/group-test
	$(call build_core,build/clang,$(CLANG) -DCMAKE_BUILD_TYPE=Release)
	$(BIN)/pytest --core-dir=$(abspath build/clang) $(CORE_TESTS)

# Runs them on a Clang build with AddressSanitizer and UndefinedBehaviorSanitizer. Python is not
# built with them, so their runtime is preloaded, as is libstdc++, whose exceptions it intercepts.
sanitize: $(VENV)/built $(VENV)/group-test
	$(call build_core,build/clang-sanitized,$(CLANG) -DPCANET_SANITIZE=ON -DCMAKE_BUILD_TYPE=RelWithDebInfo)
	LD_PRELOAD="$$(clang++ -print-file-name=libclang_rt.asan-$$(uname -m).so) \
	  $$(clang++ -print-file-name=libstdc++.so)" \
	  ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1:malloc_context_size=2 \
	  $(BIN)/pytest --core-dir=$(abspath build/clang-sanitized) --capture=sys $(CORE_TESTS)

# Checks under ThreadSanitizer the threads that share the rows of an SVM.
sanitize-threads: build/svm_threads
	$<

build/svm_threads: tests/native/svm_threads.cpp $(KERNELS)
	@mkdir -p $(@D)
	printf '#include "%s"\n' $< kernels/linear/svm.cpp kernels/linear/matrix_views.cpp > $@.cpp
	$(CXX) -std=c++20 -Og -g1 -fsanitize=thread -I. -Icpp $@.cpp -o $@

# Requires qemu-user and g++-aarch64-linux-gnu.
emulate: $(VENV)/built $(VENV)/group-test build/aarch64/run_kernels
	$(BIN)/pytest tests/emulated/check_emulated.py

AARCH64_CXX := aarch64-linux-gnu-g++

build/aarch64/run_kernels: tests/emulated/run_kernels.cpp $(KERNELS) | $(VENV)/group-build
	@mkdir -p $(@D)
	printf '#include "%s"\n' $(filter %.cpp,$^) > $@.cpp
	$(CMAKE_CXX_COMPILER_LAUNCHER) $(AARCH64_CXX) -std=c++20 -O0 -DNDEBUG -ffp-contract=off \
	  -fno-math-errno -Wall -Wextra -Werror -Wno-subobject-linkage -Wno-psabi -I. -Icpp \
	  -isystem $(SITE)/cmeel.prefix/include/eigen3 -c $@.cpp -o $@.o
	$(AARCH64_CXX) -static $@.o -o $@

# These run the tests on the oldest dependencies that pyproject.toml allows, and on the newest ones.
# NEWEST_PYTHON defaults to the newest interpreter on the path.
NEWEST_PYTHON ?= $(lastword $(shell for n in $$(seq 15 30); do \
  python3.$$n -c "import sys; print(sys.executable)" 2>/dev/null; done))

oldest: $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venv-oldest
	$(BIN)/uv pip install --quiet --python .venv-oldest --resolution lowest-direct --group test .
	.venv-oldest/bin/pytest

newest: $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(NEWEST_PYTHON) .venv-newest
	$(BIN)/uv pip install --quiet --python .venv-newest --group test .
	.venv-newest/bin/pytest

# Runs both, and then checks that each environment loads the model files that the other saves.
versions: oldest newest
	rm -rf build/models
	.venv-oldest/bin/python tests/saved_models.py build/models/oldest
	.venv-newest/bin/python tests/saved_models.py build/models/newest
	for environment in oldest newest; do \
	  PCANET_MODELS_DIR=build/models .venv-$$environment/bin/pytest -k reproduce_stored_outputs \
	    || exit; done
