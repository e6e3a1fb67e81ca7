"""Finds the variables of a program that hold certain tensors, and the lines that set them.

Torch does not record where a tensor was made, and recording it would slow every operation. So this
searches the heap and the program's bytecode, once a backward pass has failed.
"""

import dis
import gc
import os
import sys
import sysconfig
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from types import CodeType, FrameType, FunctionType
from typing import Any

import torch
from torch import Tensor

_LIBRARIES = sysconfig.get_path("stdlib"), *torch.__path__, str(Path(__file__).parents[2])
_MAX_DEPTH = 4  # of the lists, dicts and objects around a tensor


def is_program(file: str) -> bool:
    """Whether code from `file` is the user's, and no installed library's."""
    is_installed = f"-packages{os.sep}" in file  # site-packages or dist-packages
    return not (is_installed or file.startswith(("<frozen", *(x + os.sep for x in _LIBRARIES))))


def holders(is_wanted: Callable[[Tensor], bool]) -> list[str]:
    """Such as "`box`, set at train.py:12", for the nearest names around the wanted tensors."""
    frames = [frame for frame, _ in traceback.walk_stack(sys._getframe())]
    frames = [frame for frame in frames if is_program(frame.f_code.co_filename)]
    everything = gc.get_objects()
    tensors = {id(x) for x in everything if issubclass(type(x), Tensor) and is_wanted(x)}
    found, held = [], tensors
    for _ in range(_MAX_DEPTH):
        for name, codes in _names(held, frames, everything):
            if lines := [line for code in codes for line in _assignments(code, name)]:
                found.append(f"`{name}`, set at {' or '.join(dict.fromkeys(lines[:3]))}")
        if found:
            break
        held = {id(x) for x in everything if x is not everything and _holds(x, held)}
    return list(dict.fromkeys(found))


def _holds(thing: object, held: set[int]) -> bool:
    return not held.isdisjoint(map(id, gc.get_referents(thing)))


def _names(
    held: set[int], frames: list[FrameType], everything: list[Any]
) -> Iterator[tuple[str, list[CodeType]]]:
    """The variables and attributes whose values are among `held`, with code that may set them."""

    def names_in(*spaces: Any) -> list[str]:
        return [name for space in spaces for name, value in space.items() if id(value) in held]

    for frame in frames:
        yield from ((name, [frame.f_code]) for name in names_in(frame.f_locals))
    methods: dict[type, list[CodeType]] = {}
    for thing in everything:
        if (kind := type(thing)) not in methods:
            members = [member for base in kind.__mro__ for member in vars(base).values()]
            codes = [member.__code__ for member in members if type(member) is FunctionType]
            methods[kind] = [code for code in codes if is_program(code.co_filename)]
        if methods[kind] and (space := getattr(thing, "__dict__", None)):
            codes = methods[kind] + [frame.f_code for frame in frames]
            yield from ((name, codes) for name in names_in(space, space.get("_buffers", {})))


def _assignments(code: CodeType, name: str) -> Iterator[str]:
    """A string counts too, as in `register_buffer("box", ...)`."""
    for step in dis.get_instructions(code):
        if step.opname.startswith(("STORE_", "LOAD_CONST")) and step.positions:
            names = step.argval if "STORE_FAST_" in step.opname else [step.argval]
            if name in names[: 1 if step.opname.endswith("LOAD_FAST") else 2]:
                yield f"{code.co_filename}:{step.positions.lineno}"
