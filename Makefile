# Every target sets up what it needs: a virtual environment, the dependencies and the kernels.
# Needs Python 3.11 or newer, on Linux or macOS.

PYTHON ?= python3
VENV ?= .venv
TORCH ?= torch==2.13.0

BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet
# uv unpacks the tools' many small files in a fraction of pip's time.
UV := $(BIN)/uv pip install --quiet --python $(BIN)/python
CPU_SOURCES := $(wildcard ngp/cpu/kernels/* ngp/native/include/*)
NATIVE_SOURCES := $(shell find ngp scripts tests -name '*.cpp' -o -name '*.h' -o -name '*.cu*')

# Few of the dependencies' modules are ever imported, so Python compiles those and pip none.
BYTECODE := --no-compile
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test docs lint format set-up install install-dev clean
.PHONY: test-foreign test-neon test-wide test-cuda test-emulated test-sanitized test-compiled
.PHONY: test-half-0 test-half-1 wheels test-windows test-windows-short lint-workflow

demo: set-up
	$(BIN)/ngp demo --out runs/demo

test: install-dev
	$(BIN)/python -m pytest

# Every other file of tests, so that two cores can share them.
test-half-0 test-half-1: test-half-%: install-dev
	PYTEST_ADDOPTS="$$PYTEST_ADDOPTS --share=$*/2" $(MAKE) test

# The kernels' tests again: on Arm under emulation, and 16 lanes wide under AddressSanitizer.
# Needs Debian's g++-aarch64-linux-gnu and qemu-user.
test-foreign: test-neon test-wide

test-neon test-wide: test-%: install-dev
	$(BIN)/python -m pytest --foreign $* --examples 3

# The CUDA kernels, without a GPU. Needs Linux and g++.
test-cuda: test-emulated test-sanitized test-compiled

test-emulated: install-dev
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --emulate --gpu cuda:0 --examples 3

# The emulator's other GPU, which is the oldest kind, with every access to a tensor checked.
test-sanitized: install-dev
	LD_PRELOAD="$$(g++ -print-file-name=libasan.so) $$(g++ -print-file-name=libstdc++.so)" \
	ASAN_OPTIONS=detect_leaks=0:malloc_context_size=0 OMP_NUM_THREADS=1 \
	$(BIN)/python -m pytest --emulate --gpu cuda:1 --examples 3 --capture=sys \
	-k '(cuda and kernel and the_reference and not fused and not frame) or every_kernel or sanitizer'

# The oldest and the newest kind of GPU. GPUS=sm takes all six kinds.
GPUS ?= sm_75 or sm_120
test-compiled: install-dev
	$(BIN)/python -m pytest -m every_architecture tests/cuda/test_compiler.py -k '$(GPUS)'

# The Windows wheel on Windows Python. Needs Debian's wine and wine64, and micromamba.
test-windows: install-dev
	$(MAKE) $(VENV)/.wheel-tools
	$(BIN)/python scripts/check_windows.py --torch '$(TORCH)'

test-windows-short: install-dev
	$(MAKE) $(VENV)/.wheel-tools
	$(BIN)/python scripts/check_windows.py --torch '$(TORCH)' --short

# The sdist and the wheels of all platforms, in dist/.
wheels: $(VENV)/.wheel-tools
	$(BIN)/python scripts/build_wheels.py

# Needs micromamba.
lint-workflow:
	micromamba create --quiet --yes -p $(CURDIR)/build/actionlint -c conda-forge actionlint
	build/actionlint/bin/actionlint

# The manual as a site, in site/. A broken link or docstring fails it.
docs: install-dev
	$(BIN)/python -m mkdocs build --strict

lint: install-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(BIN)/clang-format --dry-run --Werror $(NATIVE_SOURCES)

format: install-dev
	$(BIN)/ruff check --select I --fix .
	$(BIN)/ruff format .
	$(BIN)/clang-format -i $(NATIVE_SOURCES)

# The kernels compile while the packages arrive.
SET_UP = @$(MAKE) --silent $(if $(findstring jobserver,$(MAKEFLAGS)),,--jobs=2) $(VENV)/.kernels

install: BYTECODE := --compile
set-up install:
	+$(SET_UP) $(VENV)/.packages BYTECODE=$(BYTECODE)

install-dev:
	+$(SET_UP) $(VENV)/.tools

clean:
	rm -rf build dist site *.egg-info ngp/cpu/*.so $(VENV)/.kernels

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

# An editable install compiles the kernels into ngp/cpu/.
$(VENV)/.kernels: pyproject.toml setup.py $(CPU_SOURCES) | $(BIN)/pip
	echo 'Compiling the kernels'
	$(PIP) --no-deps --editable .
	touch $@

# `pip install .` would compile the kernels a second time, so pip gets pyproject.toml's lists.
list = $(BIN)/python -c "import tomllib; \
	print(*tomllib.load(open('pyproject.toml', 'rb'))['project']$(1), sep='\n')"

# Naming torch keeps pip to the tested release.
$(VENV)/.packages: pyproject.toml | $(BIN)/pip
	echo 'Installing torch and the other dependencies'
	$(call list,['dependencies']) > $@.txt
	$(PIP) $(BYTECODE) '$(TORCH)' --requirement $@.txt
	touch $@

$(BIN)/uv: | $(BIN)/pip
	$(PIP) uv

$(VENV)/.tools: $(VENV)/.packages | $(BIN)/uv
	echo 'Installing the tools for tests, checks and the manual'
	$(call list,['optional-dependencies']['dev']) > $@.txt
	$(call list,['optional-dependencies']['docs']) >> $@.txt
	$(UV) --requirement $@.txt
	touch $@

$(VENV)/.wheel-tools: pyproject.toml | $(BIN)/uv
	$(call list,['optional-dependencies']['wheels']) > $@.txt
	$(UV) --requirement $@.txt
	touch $@
