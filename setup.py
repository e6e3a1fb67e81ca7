"""Builds the CPU kernels: one plain shared library for each instruction set.

The libraries know nothing of Python or torch, so a wheel serves every version of both. They are
separate because, inside one library, the linker may keep the AVX-512 copy of an inline function.
"""

import os
import platform
import shlex
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError

SOURCES = sorted(str(path) for path in Path("ngp/cpu/kernels").glob("*.cpp"))
HEADERS = sorted(str(path) for path in Path("ngp").rglob("*.h"))
PRELUDE = '#include <algorithm>\n#include "ngp/cpu/kernels/host.h"\n'
FLAGS = [
    *("-std=c++17", "-O3", "-I.", "-fPIC", "-fvisibility=hidden", "-Wno-psabi"),
    *("-ffp-contract=fast", "-fno-math-errno", "-fno-strict-aliasing"),
]
AVX2 = ["-mavx2", "-mfma", "-mf16c", "-mpopcnt"]
AVX512 = [*AVX2, "-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl"]
ISAS: dict[str, list[str]] = {"baseline": []}
if platform.machine().lower() in ("x86_64", "amd64"):
    ISAS |= {"avx2": AVX2, "avx512": AVX512}


def run_compiler(*arguments: str) -> None:
    compiler = shlex.split(os.environ.get("CXX", "c++"))
    if shutil.which(compiler[0]) is None:
        raise CompileError(
            f"fused-ngp needs a C++17 compiler (GCC or Clang), and '{compiler[0]}' was not found. "
            "Install one, or name it in the CXX environment variable."
        )
    command = [*compiler, *arguments, *shlex.split(os.environ.get("CXXFLAGS", ""))]
    if subprocess.run(command, check=False).returncode != 0:
        raise CompileError(f"this command failed: {shlex.join(command)}")


def compile_source(ext: Extension, prelude: Path, source: str) -> str:
    target = str(prelude.with_name(f"{Path(source).stem}.o"))
    run_compiler(*ext.extra_compile_args, "-include", str(prelude), "-c", source, "-o", target)
    return target


class BuildKernels(build_ext):
    def get_ext_filename(self, fullname: str) -> str:
        return str(Path(*fullname.split("."))) + ".so"

    def build_extensions(self) -> None:
        # The libraries share one pool, so that no core waits for the end of another's build.
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            preludes = list(pool.map(self.precompile, self.extensions))
            objects = [
                pool.map(partial(compile_source, ext, prelude), ext.sources)
                for ext, prelude in zip(self.extensions, preludes, strict=True)
            ]
            try:
                for ext, own in zip(self.extensions, objects, strict=True):
                    library = Path(self.get_ext_fullpath(ext.name))
                    library.parent.mkdir(parents=True, exist_ok=True)
                    run_compiler("-shared", *own, "-o", str(library))
            finally:
                pool.shutdown(cancel_futures=True)

    def precompile(self, ext: Extension) -> Path:
        """Most files take less time to compile than the intrinsics' headers take to parse."""
        prelude = Path(self.build_temp, ext.name, "prelude.h")
        prelude.parent.mkdir(parents=True, exist_ok=True)
        prelude.write_text(PRELUDE)
        run_compiler(*ext.extra_compile_args, "-xc++-header", str(prelude), "-o", f"{prelude}.gch")
        return prelude


class AnyPythonWheel(bdist_wheel):
    def get_tag(self) -> tuple[str, str, str]:
        return "py3", "none", super().get_tag()[2]


setup(
    ext_modules=[
        Extension(
            f"ngp.cpu.libngp_{isa}", SOURCES, depends=HEADERS, extra_compile_args=FLAGS + flags
        )
        for isa, flags in ISAS.items()
    ],
    cmdclass={"build_ext": BuildKernels, "bdist_wheel": AnyPythonWheel},
)
