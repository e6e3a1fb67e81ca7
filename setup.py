"""Builds the CPU kernels: one plain shared library for each instruction set.

The libraries know nothing of Python or torch, so a wheel serves every version of both. They are
separate because, inside one library, the linker may keep the AVX-512 copy of an inline function.

The compiler is the system's if that is suitable, and else Zig's Clang, which pip fetches for the
build. Two variables serve scripts/build_wheels.py: NGP_WHEEL names one of `ZIG_TARGETS` to build
for, and NGP_WHEEL_ISAS may list the only instruction sets to build.
"""

import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError

ZIG = "ziglang~=0.17.1"
# By wheel tag. No torch that we can use runs on an older glibc or macOS.
ZIG_TARGETS = {
    "manylinux_2_28_x86_64": "x86_64-linux-gnu.2.28",
    "manylinux_2_28_aarch64": "aarch64-linux-gnu.2.28",
    "macosx_11_0_arm64": "aarch64-macos.11.0",
    "win_amd64": "x86_64-windows-gnu",
}

SOURCES = sorted(path.as_posix() for path in Path("ngp/cpu/kernels").glob("*.cpp"))
HEADERS = sorted(path.as_posix() for path in Path("ngp").rglob("*.h"))
PRELUDE = '#include <algorithm>\n#include "ngp/cpu/kernels/host.h"\n'
FLAGS = [
    *("-std=c++17", "-O3", "-I.", "-fPIC", "-fvisibility=hidden", "-Wno-psabi"),
    *("-ffp-contract=fast", "-fno-math-errno", "-fno-strict-aliasing"),
    *("-fno-exceptions", "-fno-rtti"),  # So the libraries need no C++ runtime.
]
AVX2 = ["-mavx2", "-mfma", "-mf16c", "-mpopcnt"]
AVX512 = [*AVX2, "-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl"]
OWN_FLAGS = shlex.split(os.environ.get("CXXFLAGS", ""))
ZIG_FLAGS = [
    *("-Xclang", "-O3"),  # Zig turns a plain -O3 into -O2.
    *("-g0", "-fomit-frame-pointer", "-fno-stack-protector"),
    "-Werror=global-constructors",  # A DLL has no start-up code that would run them.
]
# All that a DLL may call. Both libraries are part of Windows.
WINDOWS_IMPORTS = {
    "ucrtbase": [
        *("memcmp", "memcpy", "memmove", "memset"),
        *("ceilf", "cosf", "exp2f", "expf", "floor", "floorf", "log2f", "logf", "powf", "sinf"),
    ],
    "ntdll": ["___chkstk_ms == __chkstk"],
}

# Before 11.3, GCC lacks _mm_loadu_si32 or loads it into the wrong lane.
PROBE = """
#include <atomic>
#if defined(__clang__) ? __clang_major__ < 14 : __GNUC__ * 100 + __GNUC_MINOR__ < 1103
#error
#endif
"""


def run(*command: str) -> None:
    if subprocess.run(command, check=False).returncode != 0:
        raise CompileError(f"this command failed: {shlex.join(command)}")


class SystemCompiler:
    """GCC or Clang: the one that CXX names, or else `c++`."""

    requirements = ()

    def __init__(self) -> None:
        self.command = shlex.split(os.environ.get("CXX") or "c++")

    def works(self) -> bool:
        with tempfile.TemporaryDirectory() as folder:
            (source := Path(folder, "probe.cpp")).write_text(PROBE)
            command = [*self.command, *FLAGS, "-shared", source, "-o", source.with_suffix(".so")]
            try:
                return subprocess.run(command, capture_output=True, check=False).returncode == 0
            except OSError:
                return False

    def compile(self, *arguments: str) -> None:
        run(*self.command, *arguments, *OWN_FLAGS)

    def link(self, objects: list[str], library: Path) -> None:
        run(*self.command, "-shared", *objects, "-o", str(library), *OWN_FLAGS)

    def precompile(self, header: Path, flags: list[str]) -> list[str]:
        """Returns the flags that include it."""
        self.compile(*flags, "-xc++-header", str(header), "-o", f"{header}.gch")
        return ["-include", str(header)]


class Zig:
    """Clang with the headers and import libraries of every system, as a Python package."""

    requirements = (ZIG,)

    def __init__(self, target: str) -> None:
        self.target = target

    def compile(self, *arguments: str) -> None:
        self._run("c++", "-target", self.target, *ZIG_FLAGS, *arguments, *OWN_FLAGS)

    def link(self, objects: list[str], library: Path) -> None:
        """Without the runtime libraries that Zig would first compile, which takes minutes."""
        if "windows" not in self.target:
            options = "-target", self.target, "-shared", "-s", "-O2", "-rtlib=none"
            self._run("cc", *options, *objects, "-o", str(library))
            return
        for dll, names in WINDOWS_IMPORTS.items():
            definition, imports = (library.with_name(f"{dll}.{kind}") for kind in ("def", "lib"))
            definition.write_text("\n".join([f"LIBRARY {dll}.dll", "EXPORTS", *names]))
            self._run("dlltool", "-m", "i386:x86-64", "-d", str(definition), "-l", str(imports))
            objects = [*objects, str(imports)]
        self._run("lld-link", "-lldmingw", "-dll", "-noentry", f"-out:{library}", *objects)

    def precompile(self, header: Path, flags: list[str]) -> list[str]:
        """Returns the flags that include it."""
        self.compile(*flags, "-xc++-header", str(header), "-o", f"{header}.pch")
        return ["-include-pch", f"{header}.pch"]

    def _run(self, *arguments: str) -> None:
        if find_spec("ziglang") is None:
            raise CompileError(f"fused-ngp needs a compiler for its kernels: pip install '{ZIG}'")
        run(sys.executable, "-m", "ziglang", *arguments)


def own_tag() -> str | None:
    """This Python's key in `ZIG_TARGETS`."""
    if sys.platform == "win32":  # An Arm machine runs this one too, if its Python is for x86-64.
        return "win_amd64" if "AMD64" in sys.version else None
    start = {"linux": "manylinux_2_28", "darwin": "macosx_11_0"}.get(sys.platform)
    return tag if (tag := f"{start}_{platform.machine()}") in ZIG_TARGETS else None


def choose_compiler() -> SystemCompiler | Zig:
    # On Windows, MSVC lacks GCC's vectors and MinGW's GCC misaligns them (its bug 54412). On a
    # Mac without developer tools, `c++` opens a dialog.
    may_try = sys.platform != "win32" and (sys.platform != "darwin" or "CXX" in os.environ)
    if not WHEEL and may_try and (compiler := SystemCompiler()).works():
        return compiler
    return Zig(ZIG_TARGETS[TAG] if TAG else "native")


WHEEL = os.environ.get("NGP_WHEEL")
TAG = WHEEL or own_tag()
COMPILER = choose_compiler()
SUFFIX = ".dll" if (WHEEL or sys.platform).startswith("win") else ".so"
ISAS: dict[str, list[str]] = {"baseline": []}
if (TAG or platform.machine()).endswith(("x86_64", "amd64")):
    ISAS |= {"avx2": AVX2, "avx512": AVX512}
if only := os.environ.get("NGP_WHEEL_ISAS"):
    ISAS = {isa: ISAS[isa] for isa in only.split()}


class BuildKernels(build_ext):
    def get_ext_filename(self, fullname: str) -> str:
        return str(Path(*fullname.split("."))) + SUFFIX

    def build_extensions(self) -> None:
        # The libraries share one pool, so that no core waits for the end of another's build.
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            preludes = list(pool.map(self.precompile, self.extensions))
            objects = [
                pool.map(partial(self.compile_source, ext, prelude), ext.sources)
                for ext, prelude in zip(self.extensions, preludes, strict=True)
            ]
            try:
                for ext, own in zip(self.extensions, objects, strict=True):
                    # Apart from the package, since the linker may write more files than this.
                    library = Path(self.get_ext_fullpath(ext.name))
                    linked = Path(self.build_temp, ext.name, library.name)
                    COMPILER.link(list(own), linked)
                    library.parent.mkdir(parents=True, exist_ok=True)
                    shutil.copy(linked, library)
            finally:
                pool.shutdown(cancel_futures=True)

    def precompile(self, ext: Extension) -> list[str]:
        """Most files take less time to compile than the intrinsics' headers take to parse."""
        prelude = Path(self.build_temp, ext.name, "prelude.h")
        prelude.parent.mkdir(parents=True, exist_ok=True)
        prelude.write_text(PRELUDE)
        return COMPILER.precompile(prelude, ext.extra_compile_args)

    def compile_source(self, ext: Extension, prelude: list[str], source: str) -> str:
        target = str(Path(self.build_temp, ext.name, f"{Path(source).stem}.o"))
        COMPILER.compile(*ext.extra_compile_args, *prelude, "-c", source, "-o", target)
        return target


class AnyPythonWheel(bdist_wheel):
    def get_tag(self) -> tuple[str, str, str]:
        return "py3", "none", WHEEL or super().get_tag()[2]


setup(
    ext_modules=[
        Extension(
            f"ngp.cpu.libngp_{isa}", SOURCES, depends=HEADERS, extra_compile_args=FLAGS + flags
        )
        for isa, flags in ISAS.items()
    ],
    setup_requires=list(COMPILER.requirements),
    cmdclass={"build_ext": BuildKernels, "bdist_wheel": AnyPythonWheel},
)
