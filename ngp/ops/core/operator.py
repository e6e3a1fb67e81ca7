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
    leaves, groups = list(_leaves(parameters)), list(_groups(parameters))
    arguments = ", ".join(f"{_SCHEMA_TYPES[kind].format(key=key)} {key}" for key, kind in leaves)
    _LIBRARY.define(f"{name}({arguments}) -> ({', '.join(['Tensor'] * n_results)})")
    lists = [at for at, (_, kind) in enumerate(leaves) if kind in _LISTS]
    starts = [start for start, *_ in reversed(groups)]
    untyped: Callable[..., Any] = launcher

    def run(*flat: Any) -> Any:
        values = list(flat)
        for at in lists:
            values[at] = tuple(values[at])
        for start, stop, make in groups:
            values[start:stop] = [make(values[start:stop])]
        return untyped(*values)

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
        flat: list[Any] = list(args)
        for start in starts:
            flat[start : start + 1] = flat[start]
        return registered(*flat, **kwargs)

    call.__name__ = name
    return call


def _leaves(parameters: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, kind in parameters.items():
        if kind in _SCHEMA_TYPES:
            yield prefix + key, kind
        else:
            yield from _leaves(get_type_hints(kind), f"{prefix}{key}_")


def _groups(parameters: dict[str, Any], start: int = 0) -> Iterator[tuple[int, int, Any]]:
    """The slices of the flat arguments that become named tuples, one after the other."""
    for at, kind in enumerate(parameters.values(), start):
        if kind not in _SCHEMA_TYPES:
            yield from _groups(get_type_hints(kind), at)
            yield at, at + len(kind._fields), kind._make
