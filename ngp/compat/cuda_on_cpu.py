"""Runs a program that says "cuda" on the CPU of a machine without a GPU.

Tensors and modules get there by a torch function mode, which rewrites the device of every call.
What no mode sees is replaced: `torch.cuda`, generators, mixed precision and stored tensors.
"""

import os
import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cache, wraps
from inspect import signature
from threading import Thread
from types import ModuleType, SimpleNamespace
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from ngp.ops.core.holders import is_program

_NAME = "CPU"
_MEMORY = 16 * 2**30  # What the device reports, as a common GPU would: programs size batches by it.
_TAKE_A_DEVICE = (Tensor.to, torch.device, torch._C._nn._parse_to)

# Members of `torch.cuda`.
_DO_NOTHING = re.compile(
    r"empty_cache|init|ipc_collect|synchronize|(manual_)?seed(_all)?|reset_\w+"
    r"|set_(device|stream|per_process_memory_fraction|rng_state(_all)?)"
)
_ARE_ZERO = re.compile(r"current_device|(max_)?memory_(allocated|cached|reserved)")


@cache
def run_cuda_on_cpu() -> None:
    """For the rest of the process. With a GPU, it does nothing."""
    if torch.cuda.is_available():
        return
    _OnCpu().__enter__()
    # A mode holds for one thread, and is off while it handles a call, such as `backward`.
    for owner, name in (torch.autograd, "_engine_run_backward"), (Thread, "_bootstrap_inner"):
        setattr(owner, name, _on_cpu(getattr(owner, name)))
    _stand_in(torch.cuda, _cuda_members())
    marks = "mark", "range_end", "range_pop", "range_push", "range_start"
    _stand_in(torch.cuda.nvtx, dict.fromkeys(marks, _constant(None)) | {"range": _unmarked})
    # `fork_rng` asks the module of "cuda" for these. The CPU's generator is forked in any case.
    vars(torch.cpu).update(get_rng_state=_constant(None), set_rng_state=_constant(None))
    _replace_constructors()
    _replace_mixed_precision()
    torch.serialization.register_package(
        0, lambda _: None, lambda storage, place: storage if _names_cuda(place) else None
    )
    for storage in torch.UntypedStorage, torch.TypedStorage:
        storage.cuda = lambda self, *_, **__: self  # type: ignore[method-assign]


class _OnCpu(TorchFunctionMode):
    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function is Tensor.cuda:
            _say_once()
            return args[0].to(memory_format=(kwargs or {}).get("memory_format"))
        if function is Tensor.pin_memory or function is Tensor.record_stream:
            return args[0]
        if function is torch.device and _names_cuda([*args, *(kwargs or {}).values()][0]):
            return function("cpu")
        if function in _TAKE_A_DEVICE:
            first = function is Tensor.to
            args = *args[:first], *map(_device, args[first : first + 1]), *args[first + 1 :]
        if function is Tensor.type and args[1:] and isinstance(args[1], str):
            args = args[0], args[1].replace(".cuda", ""), *args[2:]
        if not kwargs:
            return function(*args)
        if "device" in kwargs:
            kwargs = kwargs | {"device": _device(kwargs["device"])}
        if "pin_memory" in kwargs:
            kwargs = kwargs | {"pin_memory": False}
        return function(*args, **kwargs)


def _names_cuda(device: Any) -> bool:
    """A bare index means a GPU too."""
    is_name = isinstance(device, str | torch.device) and str(device).partition(":")[0] == "cuda"
    found = is_name or type(device) is int
    if found and not torch.compiler.is_compiling():
        _say_once()
    return found


def _device(device: Any) -> Any:
    return "cpu" if _names_cuda(device) else device


@cache
def _say_once() -> None:
    print('fused-ngp: there is no GPU, so "cuda" runs on the CPU.', file=sys.stderr)


def _on_cpu(function: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(function)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        with _OnCpu():
            return function(*args, **kwargs)

    return wrapped


class _Event:
    def __init__(self, *_: Any, **__: Any) -> None:
        self.record()

    def record(self, stream: Any = None) -> None:
        self.seconds = time.perf_counter()

    def elapsed_time(self, end_event: "_Event") -> float:
        return 1e3 * (end_event.seconds - self.seconds)

    def query(self) -> bool:
        return True

    def wait(self, other: Any = None) -> None:
        """Work on a CPU is done when its call returns."""

    synchronize = wait


class _Stream(nullcontext[None]):
    def __init__(self, *_: Any, **__: Any) -> None:
        super().__init__()

    def record_event(self, event: _Event | None = None) -> _Event:
        (event := event or _Event()).record()
        return event

    query = _Event.query
    synchronize = wait_event = wait_stream = _Event.wait


def _stand_in(module: ModuleType, members: dict[str, Any]) -> None:
    """Torch itself keeps the originals, and no installed library is told that there is a GPU."""

    def member(name: str) -> property:
        def get(_: ModuleType) -> Any:
            caller = sys._getframe(1)
            if name in ("is_available", "device_count"):
                if not is_program(caller.f_code.co_filename):
                    return vars(module)[name]
            elif caller.f_globals.get("__name__", "").partition(".")[0] == "torch":
                return vars(module)[name]
            return members[name]

        def set(_: ModuleType, value: Any) -> None:
            vars(module)[name] = members[name] = value

        return property(get, set)

    module.__class__ = type("module", (type(module),), {name: member(name) for name in members})


@contextmanager
def _unmarked(*_: Any, **__: Any) -> Iterator[None]:
    yield


def _constant(value: Any) -> Callable[..., Any]:
    return lambda *_, **__: value


def _cuda_members() -> dict[str, Any]:
    properties = SimpleNamespace(
        name=_NAME, total_memory=_MEMORY, major=0, minor=0, multi_processor_count=os.cpu_count()
    )
    answers: dict[str, Any] = dict.fromkeys(filter(_DO_NOTHING.fullmatch, dir(torch.cuda)))
    answers |= dict.fromkeys(filter(_ARE_ZERO.fullmatch, dir(torch.cuda)), 0)
    answers |= {
        "is_available": True,
        "is_bf16_supported": True,
        "is_current_stream_capturing": False,
        "device_count": 1,
        "get_device_name": _NAME,
        "get_device_capability": (0, 0),
        "get_device_properties": properties,
        "mem_get_info": (_MEMORY, _MEMORY),
        "memory_summary": "",
        "get_rng_state": torch.empty(0, dtype=torch.uint8),
        "get_rng_state_all": [],
    }
    members = {name: _constant(answer) for name, answer in answers.items()}
    streams = "Stream", "current_stream", "default_stream", "device", "device_of", "stream"
    members |= dict.fromkeys(streams, _Stream) | {"Event": _Event}
    members |= {"initial_seed": torch.initial_seed, "BFloat16Tensor": torch.BFloat16Tensor}
    for kind in "Bool", "Byte", "Char", "Double", "Float", "Half", "Int", "Long", "Short":
        members[f"{kind}Tensor"] = getattr(torch, f"{kind}Tensor")
    return members


def _replace_constructors() -> None:
    generator, set_default_tensor_type = torch.Generator, torch.set_default_tensor_type

    class AnyGenerator(type(generator)):  # type: ignore[misc]
        def __call__(cls, device: Any = "cpu") -> torch.Generator:
            return generator(_device(device))

        def __instancecheck__(cls, instance: Any) -> bool:
            return isinstance(instance, generator)

    vars(torch).update(
        Generator=AnyGenerator("Generator", (generator,), {}),
        set_default_tensor_type=lambda t: set_default_tensor_type(
            t.replace(".cuda", "") if isinstance(t, str) else t
        ),
    )


def _replace_mixed_precision() -> None:
    """Autocast is off, as float32 is faster here. The scaler works: some programs never unscale."""

    def rewrite(kind: type, argument: str, on_cpu: dict[str, Any]) -> None:
        original = kind.__init__  # type: ignore[misc]
        parameters = signature(original)

        @wraps(original)
        def __init__(*args: Any, **kwargs: Any) -> None:
            bound = parameters.bind(*args, **kwargs)
            bound.apply_defaults()
            if _names_cuda(bound.arguments[argument]):
                bound.arguments.update(on_cpu)
            original(*bound.args, **bound.kwargs)

        kind.__init__ = __init__  # type: ignore[misc]

    rewrite(torch.autocast, "device_type", {"device_type": "cuda", "enabled": False})
    rewrite(torch.amp.GradScaler, "device", {"device": "cpu"})
