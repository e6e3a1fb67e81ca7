"""Builds the emulator, and builds kernels for it in NVRTC's place."""

import ctypes
import os
import struct
import subprocess
import tempfile
from pathlib import Path

import torch

from ngp.cuda import cache, compiler
from ngp.errors import GpuError

HERE = Path(__file__).parent
OWN_SOURCES = {file.name: file.read_text() for file in sorted(HERE.glob("*.[ch]*"))}
COMMON = ["g++", "-shared", "-fPIC", "-march=native", "-w", "-fno-strict-aliasing"]
KERNEL_FLAGS = [
    "-std=c++17",
    "-Og",  # Most kernels run only once, on a tiny input, so compiling is what takes the time.
    "-fno-math-errno",
    "-fvisibility=hidden",
    "-fsanitize=alignment",
    "-fno-sanitize-recover=alignment",
    "-nostdlib",
]
SANITIZED = "libasan" in os.environ.get("LD_PRELOAD", "")
if SANITIZED:
    # Fibers' stacks are unknown to it, so it watches only the heap: tensors and shared memory.
    KERNEL_FLAGS += ["-fsanitize=address", "--param=asan-stack=0", "--param=asan-globals=0"]
    KERNEL_FLAGS += ["--param=asan-instrumentation-with-call-threshold=0"]  # compiles faster


def identity():
    return COMMON, KERNEL_FLAGS, OWN_SOURCES, compiler.sources()


def compile_for(program, architecture):
    files = compiler.sources() | {"ngp/cuda/kernels/ptx.cuh": OWN_SOURCES["ptx.cuh"]}
    bound = f'extern "C" __global__ const unsigned launch_bound = {program.n_threads};\n'
    files["program.cpp"] = '#include "tests/emulator/builtins.h"\n' + bound + program.text()
    with tempfile.TemporaryDirectory() as folder:
        for name, text in files.items():
            Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, name).write_text(text)
        flags = [*KERNEL_FLAGS, f"-D__CUDA_ARCH__={architecture}0", f"-I{folder}"]
        library = _build([*flags, f"{folder}/program.cpp"])
    return compiler.Compiled(struct.pack("q", len(library)) + library, "")


def load_driver():
    flags = ["-std=c++17", "-O3", "-fcf-protection=none", "-Wl,-soname,libcuda.so.1,-Bsymbolic"]
    return _load([*flags, "driver.cpp", "scheduler.cpp"])


def load_torch_device():
    root = Path(torch.__file__).parent
    flags = ["-std=c++20", f"-I{root}/include", f"-L{root}/lib", "-lc10", "-ltorch_cpu"]
    return _load(["torch_device.cpp", *flags])


def _load(arguments):
    entry = cache.path_for("so", arguments, OWN_SOURCES, torch.__version__)
    if cache.read(entry) is None:
        cache.write(entry, _build(arguments))
    return ctypes.CDLL(entry, ctypes.RTLD_GLOBAL)


def _build(arguments):
    environment = {key: value for key, value in os.environ.items() if key != "LD_PRELOAD"}
    with tempfile.NamedTemporaryFile() as library:
        command = [*COMMON, *arguments, f"-I{HERE.parents[1]}", "-o", library.name]
        done = subprocess.run(
            command, cwd=HERE, env=environment, capture_output=True, text=True, check=False
        )
        if done.returncode:
            raise GpuError(done.stderr)
        return Path(library.name).read_bytes()
