"""Lets a GPU run the kernels only once each has matched its twin there."""

import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from ngp.cuda import cache, compiler
from ngp.cuda.driver import gpu_at, limits, untraced
from ngp.errors import GpuError, NgpWarning
from ngp.ops.trial import Arguments, Function, Trial
from ngp.ops.trials import trials

_verdicts: dict[torch.device, bool] = {}
_checking = threading.Lock()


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
    """Run every trial, and describe those that went wrong. Empty if none did."""
    # Threads, because nearly all of the time goes to compiling.
    with ThreadPoolExecutor(initializer=setattr, initargs=(limits, "n_blocks", 2)) as pool:
        faults = pool.map(lambda trial: attempt(trial, device), trials())
        return "; ".join(filter(None, faults))


def _remembered_fault(device: torch.device) -> str:
    try:
        gpu = gpu_at(device)
        causes = gpu.name, gpu.architecture, gpu.driver_version, compiler.identity()
        record = cache.path_for("check", *causes, torch.__version__, _python_sources())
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
            f"A kernel crashed {gpu.name} in the self-check, so this process can no longer use it: "
            f"{fault}. Run the program again, and it will use plain torch on this GPU."
        ) from error
    cache.write(record, fault.encode())
    return fault


def attempt(trial: Trial, device: torch.device) -> str:
    """What is wrong with a trial's kernel, if anything."""
    found = _effects(trial.kernel, trial.arguments, device)
    for ours, expected in zip(found, _effects(trial.twin, trial.arguments, "cpu"), strict=True):
        if ours.shape != expected.shape:
            return f"{trial.name} gave the shape {list(ours.shape)}, not {list(expected.shape)}"
        error, size = (ours - expected).norm(), expected.norm()
        if not error <= trial.tolerance * size:
            return f"{trial.name} is off by {error / size:.2%}"
    return ""


def _effects(function: Function, arguments: Arguments, device: torch.device | str) -> list[Tensor]:
    """A call's results, and what has become of its arguments."""
    copies = tree_map_only(Tensor, lambda x: x.to(device, copy=True), arguments)
    leaves = tree_leaves((function(*copies), copies))
    return [x.detach().cpu().double() for x in leaves if isinstance(x, Tensor)]


def _python_sources() -> list[bytes]:
    """Of all that has a say in the verdict."""
    packages = (Path(__file__).parents[1] / name for name in ("cuda", "native", "ops", "reference"))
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
