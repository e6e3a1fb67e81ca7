"""Registers launchers as torch operators, so that the profiler and the compiler see them.

An operator takes only tensors and plain values, so named tuples are spread out on the way in and
put together again on the other side. The schema comes from the launcher's annotations.
"""

from collections.abc import Callable, Collection, Iterator
from typing import Any, ParamSpec, TypeVar, get_args, get_type_hints

import torch
from torch import Tensor

_P = ParamSpec("_P")
_R = TypeVar("_R")

_LIBRARY = torch.library.Library("ngp", "DEF")
_LISTS: dict[Any, str] = {tuple[int, ...]: "int[]", tuple[float, ...]: "float[]"}
_SCHEMA_TYPES = {
    Tensor: "Tensor",
    Tensor | None: "Tensor?",
    int: "int",
    float: "float",
    bool: "bool",
    str: "str",
    **_LISTS,
}


def register(
    launcher: Callable[_P, _R],
    fake: Callable[..., Any],
    mutates: Collection[str] = (),
    on_cuda: Callable[_P, _R] | None = None,
) -> Callable[_P, _R]:
    """Define `torch.ops.ngp.<launcher's name>`, and return it with the launcher's signature.

    `fake` takes the same arguments and returns tensors of the right shapes. `launcher` serves both
    devices, unless a GPU needs another, `on_cuda`.
    """
    name, parameters = launcher.__name__, get_type_hints(launcher)
    result = parameters.pop("return")
    arguments = ", ".join(
        f"{kind}({key}!) {key}" if key in mutates else f"{kind} {key}"
        for key, kind in _schema_arguments(parameters)
    )
    n_results = 1 if result is Tensor else len(get_args(result))
    _LIBRARY.define(f"{name}({arguments}) -> ({', '.join(['Tensor'] * n_results)})")

    gather = _gatherer(parameters)

    def taking_flat(function: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *flat: function(*gather(iter(flat)))

    _LIBRARY.impl(name, taking_flat(launcher), "CPU")
    _LIBRARY.impl(name, taking_flat(on_cuda or launcher), "CUDA")
    torch.library.register_fake(f"ngp::{name}", taking_flat(fake), lib=_LIBRARY)
    operator = getattr(torch.ops.ngp, name).default

    def call(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        return operator(*_spread(args, []), **kwargs)

    return call


def unknown_size() -> int:
    """For a fake: a size that only running the kernel tells."""
    return torch.library.get_ctx().new_dynamic_size()  # type: ignore[return-value]


def _schema_arguments(parameters: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, kind in parameters.items():
        if kind in _SCHEMA_TYPES:
            yield prefix + key, _SCHEMA_TYPES[kind]
        else:
            yield from _schema_arguments(get_type_hints(kind), f"{prefix}{key}_")


def _spread(values: tuple[Any, ...], flat: list[Any]) -> list[Any]:
    for value in values:
        if hasattr(value, "_fields"):
            _spread(value, flat)
        else:
            flat.append(value)
    return flat


def _gatherer(parameters: dict[str, Any]) -> Callable[[Iterator[Any]], list[Any]]:
    def reader(kind: Any) -> Callable[[Iterator[Any]], Any]:
        if kind in _LISTS:
            return lambda flat: tuple(next(flat))
        if kind in _SCHEMA_TYPES:
            return next
        members = _gatherer(get_type_hints(kind))
        return lambda flat: kind(*members(flat))

    readers = [reader(kind) for kind in parameters.values()]
    return lambda flat: [read(flat) for read in readers]
