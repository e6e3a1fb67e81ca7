# Every target sets up what it needs: a virtual environment, the dependencies and the kernels.
# Needs Python 3.11 or newer and a C++ compiler.

PYTHON ?= python3
VENV ?= .venv
TORCH ?= torch==2.13.0

BIN := $(VENV)/bin
CPU_SOURCES := $(wildcard ngp/cpu/kernels/* ngp/native/include/*)
NATIVE_SOURCES := $(shell find ngp scripts tests -name '*.cpp' -o -name '*.h' -o -name '*.cu*')

.PHONY: demo test lint format install install-dev clean
.PHONY: test-foreign test-neon test-wide test-cuda test-emulated test-sanitized test-compiled

demo: install
	$(BIN)/ngp demo --out runs/demo

test: install-dev
	$(BIN)/python -m pytest

# The kernels' tests again: on Arm under emulation, and 16 lanes wide under AddressSanitizer.
# Needs Debian's g++-aarch64-linux-gnu and qemu-user.
test-foreign: test-neon test-wide

test-neon test-wide: test-%: install-dev
	$(BIN)/python -m pytest --foreign $* --examples 6

# The CUDA kernels, without a GPU. Needs Linux and g++.
test-cuda: test-emulated test-sanitized test-compiled

test-emulated: install-dev
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --emulate --gpu cuda:0 --examples 7

# The emulator's other GPU, which is the oldest kind, with every access to a tensor checked.
test-sanitized: install-dev
	LD_PRELOAD="$$(g++ -print-file-name=libasan.so) $$(g++ -print-file-name=libstdc++.so)" \
	ASAN_OPTIONS=detect_leaks=0:malloc_context_size=0 OMP_NUM_THREADS=1 \
	$(BIN)/python -m pytest --emulate --gpu cuda:1 --examples 3 --capture=sys \
	-k '(cuda and kernel and the_twin and not fused and not frame) or every_kernel or sanitizer'

# The oldest and the newest kind of GPU, and an H100. GPUS=sm takes all six kinds.
GPUS ?= sm_75 or sm_90 or sm_120
test-compiled: install-dev
	$(BIN)/python -m pytest -m every_architecture tests/cuda/test_compiler.py -k '$(GPUS)'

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

install: $(VENV)/.kernels
install-dev: $(VENV)/.kernels $(VENV)/.tools

clean:
	rm -rf build dist *.egg-info ngp/cpu/*.so $(VENV)/.kernels

# torch comes first, so that pip keeps the tested release and does not fetch the newest.
$(VENV)/.torch:
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet '$(TORCH)'
	touch $@

# An editable install compiles the kernels into ngp/cpu/.
$(VENV)/.kernels: $(VENV)/.torch pyproject.toml setup.py $(CPU_SOURCES)
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

# `pip install .[dev]` would compile the kernels a second time, so read the extra's list instead.
$(VENV)/.tools: $(VENV)/.torch pyproject.toml | $(VENV)/.kernels
	$(BIN)/python -c "import tomllib; project = tomllib.load(open('pyproject.toml', 'rb'))['project']; \
	print(*project['optional-dependencies']['dev'], sep='\n')" > $@.txt
	$(BIN)/python -m pip install --quiet --requirement $@.txt
	touch $@
