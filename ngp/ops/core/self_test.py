"""Lets a GPU run the kernels only once each has matched its reference there.

Each operation's module has a function `self_tests(uniform, normal)`, which yields a tiny `Case` for
each of its kernels. Its arguments are seeded forms of `torch.rand` and `torch.randn`.
"""

import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map_only, tree_unflatten

from ngp.cuda import cache, compiler
from ngp.cuda.driver import gpu_at, limits, untraced
from ngp.errors import GpuError, NgpWarning
from ngp.native.grid_encoding import GridShape
from ngp.native.inputs import MlpShape

Function = Callable[..., Any]
Random = Callable[..., Tensor]

# Of the error's norm, against the result's. A wrong lane or a lost sum costs tens of percent.
FLOAT = 1e-4
HALF = 5e-3
HALF_GRADIENT = 5e-2  # Rounding switches a few ReLUs, and with each goes its whole gradient.

# The compile-time sizes of the GPU preset, so that training finds its programs compiled.
GRID = GridShape.paired(3, 4, 9, (2, 3, 4, 6, 9, 13, 19, 27))._replace(n_active_levels=7)
SAMPLE_MLP = MlpShape(32, 16, 64, 1, "relu", "none", False)
RAY_MLP = MlpShape(31, 3, 64, 2, "relu", "sigmoid", False)
_POSE = 1, 0, 0, 0.1, 0, 1, 0, -0.2, 0, 0, 1, -2.3
CAMERA = *_POSE, 9, 10, 5.3, 3.2, 0.1, 0, 0, 0, 0.01, 0, 0, 11, 7

_PACKAGE = Path(__file__).parents[2]
_verdicts: dict[torch.device, bool] = {}
_checking = threading.Lock()


class Case(NamedTuple):
    """A kernel and its reference, with arguments on the CPU to compare them on."""

    kernel: Function
    reference: Function
    arguments: tuple[Any, ...]
    tolerance: float = FLOAT

    @property
    def name(self) -> str:
        return self.kernel.__name__

    def expected(self, *arguments: Any) -> Any:
        if self.tolerance == HALF:  # A program may have let torch multiply matrices in bfloat16.
            arguments = tree_map_only(
                Tensor, lambda x: x.double() if x.is_floating_point() else x, arguments
            )
        return self.reference(*arguments)

    def backward(self, kernel: Function, by: Sequence[Tensor], *upstream: Tensor) -> "Case":
        """The case of a `kernel` that also takes `upstream`, for the gradients `by` some inputs."""
        n, ids = len(self.arguments), list(map(id, tree_leaves(self.arguments)))
        places = [ids.index(id(x)) for x in by]

        def gradients(*arguments: Any) -> tuple[Tensor, ...]:
            flat, structure = tree_flatten(arguments[:n])
            for k in places:
                flat[k] = flat[k].float().requires_grad_()
            results = self.expected(*tree_unflatten(flat, structure))
            return torch.autograd.grad(results, [flat[k] for k in places], arguments[n:])

        tolerance = HALF_GRADIENT if self.tolerance == HALF else self.tolerance
        return Case(kernel, gradients, (*self.arguments, *upstream), tolerance)

    def fault(self, device: torch.device) -> str:
        """What is wrong with the kernel on a device, if anything."""
        found, expected = self._effects(self.kernel, device), self._effects(self.expected, "cpu")
        for ours, theirs in zip(found, expected, strict=True):
            if ours.shape != theirs.shape:
                return f"{self.name} gave the shape {list(ours.shape)}, not {list(theirs.shape)}"
            error, size = (ours - theirs).norm(), theirs.norm()
            if not error <= self.tolerance * size:
                return f"{self.name} is off by {error / size:.2%}"
        return ""

    def _effects(self, function: Function, device: torch.device | str) -> list[Tensor]:
        """A call's results, and what has become of its arguments."""
        copies = tree_map_only(Tensor, lambda x: x.to(device, copy=True), self.arguments)
        leaves = tree_leaves((function(*copies), copies))
        return [x.detach().cpu().double() for x in leaves if isinstance(x, Tensor)]


Cases = Iterator[Case]


def cases() -> Cases:
    for file in sorted(_PACKAGE.glob("ops/*/[a-z]*.py")):
        module = import_module(f"ngp.ops.{file.parent.name}.{file.stem}")
        if hasattr(module, "self_tests"):
            options = {"generator": torch.Generator().manual_seed(0), "dtype": torch.float32}
            uniform, normal = partial(torch.rand, **options), partial(torch.randn, **options)
            yield from module.self_tests(uniform, normal)


@untraced
def is_trusted(device: torch.device) -> bool:
    """Whether the kernels work on a GPU. The first call finds out, and warns if they do not."""
    if device not in _verdicts:
        # A new thread has none of the caller's modes: no_grad, autocast, a default device.
        with _checking, ThreadPoolExecutor(1) as thread:
            if device not in _verdicts:
                fault = thread.submit(_remembered_fault, device).result()
                _verdicts[device] = not fault
                if fault:
                    _warn(device, fault)
    return _verdicts[device]


def find_fault(device: torch.device) -> str:
    """Run every case, and describe those that went wrong. Empty if none did."""
    # Threads, because nearly all of the time goes to compiling.
    with ThreadPoolExecutor(initializer=setattr, initargs=(limits, "n_blocks", 2)) as pool:
        faults = pool.map(lambda case: case.fault(device), cases())
        return "; ".join(filter(None, faults))


def _remembered_fault(device: torch.device) -> str:
    try:
        gpu = gpu_at(device)
        causes = gpu.name, gpu.architecture, gpu.driver_version, compiler.identity()
        record = cache.path_for("check", *causes, torch.__version__, _python_sources())
    except ModuleNotFoundError as error:  # Torch brings NVIDIA's bindings only on Linux.
        return f'{error}: pip install "fused-ngp[cuda]"'
    except Exception as error:
        return f"{error} ({type(error).__name__})"
    if (remembered := cache.read(record)) is not None:
        return f"{remembered.decode()}. Delete {record} to check again" if remembered else ""

    torch.cuda.synchronize(device)  # An earlier fault is not ours.
    try:
        fault = find_fault(device)
    except Exception as error:
        fault = f"{error} ({type(error).__name__})"
        if _still_works(device):
            return fault  # It may pass: memory may be short, or a package missing.
        cache.write(record, fault.encode())
        raise GpuError(
            f"A kernel crashed {gpu.name} in the self test, so this process can no longer use it: "
            f"{fault}. Run the program again, and it will use plain torch on this GPU."
        ) from error
    cache.write(record, fault.encode())
    return fault


def _python_sources() -> list[bytes]:
    """Of all that has a say in the verdict."""
    packages = (_PACKAGE / name for name in ("cuda", "maths", "native", "ops", "reference"))
    return [file.read_bytes() for package in packages for file in sorted(package.rglob("*.py"))]


def _still_works(device: torch.device) -> bool:
    try:
        torch.cuda.synchronize(device)
    except RuntimeError:
        return False
    return True


def _warn(device: torch.device, fault: str) -> None:
    warnings.warn(
        f"THE CUDA KERNELS ARE OFF on {device}: {fault}. Plain torch runs on the GPU in their "
        "place. Its results are right, but it is many times slower.",
        NgpWarning,
        stacklevel=2,
    )
