"""Loads and launches kernels through NVIDIA's driver, in torch's context and on its stream."""

import ctypes
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple, TypeVar

import torch

from ngp.cuda import compiler
from ngp.cuda.compiler import Program
from ngp.errors import GpuError
from ngp.native.header import constant
from ngp.native.structs import Filled

OLDEST_ARCHITECTURE = 75  # the first with ldmatrix and mma.m16n8k8
WARP = 32

_Function = TypeVar("_Function", bound=Callable[..., Any])


class _Limits(threading.local):
    n_blocks = 2**31 - 1


# The self test lowers its threads' limit, so that blocks stride even over a tiny input.
limits = _Limits()


class _Kernel(NamedTuple):
    function: Any
    max_blocks: int  # that the device holds at once


class Gpu:
    """One device, with the kernels that have been loaded onto it.

    Attributes:
        architecture: 86 for sm_86.
        shared_bytes: The most shared memory that a block may ask for.
    """

    def __init__(self, index: int) -> None:
        _call("cuInit", 0)
        (device,) = _call("cuDeviceGet", index)

        def attribute(name: str) -> int:
            key = getattr(_driver().CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
            return int(*_call("cuDeviceGetAttribute", key, device))

        self.name = _call("cuDeviceGetName", 256, device)[0].split(b"\0")[0].decode()
        (self.driver_version,) = _call("cuDriverGetVersion")
        major, minor = (attribute(f"COMPUTE_CAPABILITY_{part}") for part in ("MAJOR", "MINOR"))
        self.architecture = 10 * major + minor
        self.n_multiprocessors = attribute("MULTIPROCESSOR_COUNT")
        self.shared_bytes = attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")
        if self.architecture < OLDEST_ARCHITECTURE:
            raise GpuError(
                f"they need sm_{OLDEST_ARCHITECTURE} (Turing) or newer, "
                f"but {self.name} is sm_{self.architecture}"
            )
        # The primary context is the one that torch's memory and streams belong to.
        (self._context,) = _call("cuDevicePrimaryCtxRetain", device)
        self._index = index
        self._modules: dict[Program, Any] = {}
        self._kernels: dict[tuple[Program, str], _Kernel] = {}
        self._loading: dict[Program, threading.Lock] = {}

    def launch(self, program: Program, name: str, args: Filled, n_blocks: int) -> None:
        """Queue a kernel on torch's current stream. Kernels stride, so it may get fewer blocks."""
        stream = _driver().CUstream(torch.cuda.current_stream(self._index).cuda_stream)
        memory = _with_live(args) if args.live else args
        parameters = ctypes.c_void_p(ctypes.addressof(memory))
        with self._current():
            kernel = self._kernels.get((program, name)) or self._load(program, name)
            _call(
                "cuLaunchKernel",
                kernel.function,
                *(min(n_blocks, kernel.max_blocks, limits.n_blocks), 1, 1),
                *(program.n_threads, 1, 1),
                program.shared_bytes,
                stream,
                ctypes.addressof(parameters),
                0,
            )

    @contextmanager
    def _current(self) -> Iterator[None]:
        # The calling thread may have another device's context, or none yet.
        _call("cuCtxPushCurrent", self._context)
        try:
            yield
        finally:
            _driver().cuCtxPopCurrent()

    def _load(self, program: Program, name: str) -> _Kernel:
        # Different programs may compile at the same time.
        with self._loading.setdefault(program, threading.Lock()):
            if program not in self._modules:
                image = compiler.image_of(program, self.architecture)
                (self._modules[program],) = _call("cuModuleLoadData", image)
            (function,) = _call(
                "cuModuleGetFunction", self._modules[program], f"ngp_{name}".encode()
            )
            limit = _driver().CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            _call("cuFuncSetAttribute", function, limit, program.shared_bytes)
            (n_resident,) = _call(
                "cuOccupancyMaxActiveBlocksPerMultiprocessor",
                function,
                program.n_threads,
                program.shared_bytes,
            )
            kernel = _Kernel(function, max(1, n_resident) * self.n_multiprocessors)
            self._kernels[program, name] = kernel
            return kernel


@cache
def gpu_at(device: torch.device) -> Gpu:
    """The GPU of a tensor's `device`."""
    return Gpu(device.index)


def untraced(function: _Function) -> _Function:
    """torch.compile takes its result as a constant, and does not follow it into the driver.

    This is `torch.compiler.assume_constant_result`, which would import the whole compiler.
    """
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


def run(program: Program, args: Filled, n_threads: int, name: str | None = None) -> None:
    """Launch a kernel with work for `n_threads`. By default it has the name of its struct."""
    if n_threads:
        program = program if args.aligned else program._replace(aligned=False)
        if args.live:
            updates = "; ".join(f"args.{path} = *live[{k}]" for k, path in enumerate(args.live))
            program = program._replace(sizes=(*program.sizes, ("LIVE", updates)))
        n_blocks = -(-n_threads // program.n_threads)
        gpu_at(args.beside.device).launch(program, name or type(args).__name__, args, n_blocks)


def _with_live(args: Filled) -> Any:
    """The struct WithLive of kernels/block.cuh."""
    addresses = (ctypes.c_void_p * constant("kMostLive"))(
        *(x.data_ptr() for x in args.live.values())
    )
    return ctypes.create_string_buffer(bytes(args) + bytes(addresses))


def _call(name: str, *arguments: Any) -> list[Any]:
    status, *results = getattr(_driver(), name)(*arguments)
    if status:
        reason = _driver().cuGetErrorString(status)[1] or b"no description"
        raise GpuError(f"{name} failed with {status.name}: {reason.decode()}")
    return results


@cache
def _driver() -> Any:
    from cuda.bindings import driver

    return driver
