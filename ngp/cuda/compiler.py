"""Turns kernel source into machine code with NVRTC, which comes with torch's CUDA wheels."""

from typing import Any, NamedTuple

from ngp.cuda import cache as disk
from ngp.errors import GpuError
from ngp.native.header import sources

_OPTIONS = ("--std=c++17", "--device-as-default-execution-space", "--ptxas-options=--verbose")
# NVRTC has no standard headers.
_STDINT = "#pragma once\n" + "".join(
    f"typedef signed {kind} int{bits}_t; typedef unsigned {kind} uint{bits}_t;\n"
    for kind, bits in (("char", 8), ("short", 16), ("int", 32), ("long long", 64))
)


class Program(NamedTuple):
    """One file of kernels/, with its sizes fixed.

    Attributes:
        stem: The file's name without ".cu".
        sizes: Names and values. ("GRID", "3, 4") defines the macro NGP_GRID.
        min_blocks: How many blocks a multiprocessor must have registers for.
        aligned: Whether every tensor starts on 16 bytes.
    """

    stem: str
    sizes: tuple[tuple[str, object], ...] = ()
    n_threads: int = 256
    shared_bytes: int = 0
    min_blocks: int = 1
    aligned: bool = True

    def text(self) -> str:
        macros = dict(
            self.sizes,
            THREADS=self.n_threads,
            SHARED_BYTES=self.shared_bytes,
            MIN_BLOCKS=self.min_blocks,
            ALIGNED=int(self.aligned),
        )
        lines = [f"#define NGP_{name} {value}\n" for name, value in macros.items()]
        return "".join(lines) + f'#include "ngp/cuda/kernels/{self.stem}.cu"\n'


class Compiled(NamedTuple):
    image: bytes  # what the driver loads
    log: str  # with each kernel's registers and spills


def identity() -> tuple[object, ...]:
    """All that decides the machine code, besides the program and the architecture."""
    return _call("nvrtcVersion"), _OPTIONS, sources()


def image_of(program: Program, architecture: int) -> bytes:
    """`compile_for`, through the disk cache."""
    path = disk.path_for("cubin", program.text(), architecture, identity())
    if (image := disk.read(path)) is None:
        image = compile_for(program, architecture).image
        disk.write(path, image)
    return image


def compile_for(program: Program, architecture: int) -> Compiled:
    """Compile for sm_<architecture>. A GPU that NVRTC does not know gets PTX, for its driver."""
    (known,) = _call("nvrtcGetSupportedArchs")
    if architecture < min(known):
        raise GpuError(f"this NVRTC starts at sm_{min(known)}, but the GPU is sm_{architecture}")
    nearest = max(number for number in known if number <= architecture)
    kind, target = ("CUBIN", "sm") if nearest == architecture else ("PTX", "compute")
    options = [option.encode() for option in (*_OPTIONS, f"--gpu-architecture={target}_{nearest}")]

    headers = {"stdint.h": _STDINT, **sources()}
    names, texts = ([text.encode() for text in part] for part in (headers, headers.values()))
    (handle,) = _call(
        "nvrtcCreateProgram", program.text().encode(), b"program.cu", len(names), texts, names
    )
    try:
        (failed,) = _nvrtc().nvrtcCompileProgram(handle, len(options), options)
        log = _fetch("ProgramLog", handle).rstrip(b"\0").decode(errors="replace")
        if failed:
            raise GpuError(f"NVRTC cannot compile {program} for sm_{architecture}:\n{log}")
        return Compiled(_fetch(kind, handle), log)
    finally:
        _nvrtc().nvrtcDestroyProgram(handle)


def _fetch(what: str, handle: Any) -> bytes:
    contents = bytearray(*_call(f"nvrtcGet{what}Size", handle))
    _call(f"nvrtcGet{what}", handle, contents)
    return bytes(contents)


def _call(name: str, *arguments: Any) -> list[Any]:
    status, *results = getattr(_nvrtc(), name)(*arguments)
    if status:
        raise GpuError(f"{name} failed with {status.name}")
    return results


def _nvrtc() -> Any:
    from cuda.bindings import nvrtc

    return nvrtc
