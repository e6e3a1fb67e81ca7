"""Registers launchers as torch operators, so that the profiler and the compiler see them.

An operator takes only tensors and plain values, so named tuples are spread out on the way in and
put together again on the other side. The schema comes from the launcher's annotations.
"""

from collections.abc import Callable, Iterator
from typing import Annotated, Any, ParamSpec, TypeVar, get_args, get_type_hints

import torch
from torch import Tensor

from ngp.native.structs import dry_run

InPlace = Annotated[Tensor, "the launcher writes to it"]

_P = ParamSpec("_P")
_R = TypeVar("_R")

_LIBRARY = torch.library.Library("ngp", "DEF")
_LISTS: dict[Any, str] = {tuple[int, ...]: "int[]", tuple[float, ...]: "float[]"}
_SCHEMA_TYPES = {
    Tensor: "Tensor",
    Tensor | None: "Tensor?",
    InPlace: "Tensor({key}!)",
    int: "int",
    float: "float",
    bool: "bool",
    str: "str",
    **_LISTS,
}


def operator(launcher: Callable[_P, _R]) -> Callable[_P, _R]:
    """Define `torch.ops.ngp.<launcher's name>`, and return it with the launcher's signature.

    A dry run of the launcher is the operator's fake, so it must not read its tensors in one.
    """
    name, parameters = launcher.__name__.lstrip("_"), get_type_hints(launcher, include_extras=True)
    result = parameters.pop("return")
    n_results = 1 if result is Tensor else len(getattr(result, "_fields", get_args(result)))
    arguments = ", ".join(_schema_arguments(parameters))
    _LIBRARY.define(f"{name}({arguments}) -> ({', '.join(['Tensor'] * n_results)})")
    gather = _gatherer(parameters)
    untyped: Callable[..., Any] = launcher

    def run(*flat: Any) -> Any:
        return untyped(*gather(iter(flat)))

    def fake(*flat: Any) -> Any:
        token = dry_run.set(True)
        try:
            return run(*flat)
        finally:
            dry_run.reset(token)

    _LIBRARY.impl(name, run, "CPU")
    _LIBRARY.impl(name, run, "CUDA")
    torch.library.register_fake(f"ngp::{name}", fake, lib=_LIBRARY)
    registered = getattr(torch.ops.ngp, name).default

    def call(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        return registered(*_spread(args, []), **kwargs)

    call.__name__ = name
    return call


def _schema_arguments(parameters: dict[str, Any], prefix: str = "") -> Iterator[str]:
    for key, kind in parameters.items():
        if kind in _SCHEMA_TYPES:
            yield f"{_SCHEMA_TYPES[kind].format(key=key)} {prefix}{key}"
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
