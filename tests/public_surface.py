"""Describes all that users may rely on, as lines of text. docs/python-api.md has the rules."""

import ast
import enum
import inspect
import io
import json
import re
import textwrap
from contextlib import redirect_stdout
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Literal, get_args, get_origin, get_type_hints

from torch import dtype
from torch.nn import Module
from torch.optim import Optimizer

import ngp
from ngp.cli import main
from ngp.cli.commands import COMMANDS

ROOT = Path(__file__).parents[1]
FRONT_ENDS = ("nerfacc", "pytorch3d", "theseus", "tinycudann")

_OPERATORS = ("__call__", "__enter__", "__getitem__", "__iter__", "__len__")
# Overrides that torch calls, and not the user.
_HOOKS = ("extra_repr", "get_extra_state", "set_extra_state")


def exported(module=ngp):
    """The full name and the value of all in the `__all__` of `ngp`, and of the modules in that."""
    names = getattr(module, "__all__", ())
    members = {f"{module.__name__}.{name}": getattr(module, name) for name in names}
    yield from members.items()
    for member in filter(inspect.ismodule, members.values()):
        yield from exported(member)


def python_names():
    yield "ngp.__version__"
    for name, value in exported():
        if inspect.isclass(value):
            yield from _class_lines(name, value)
        elif inspect.isfunction(value):
            yield name + _signature(value)
        elif type(value).__module__.startswith("ngp."):
            yield from (f"{name} is a {base}" for base in _bases(type(value)))
            yield from _member_lines(name, type(value))
        else:
            yield name
    # Their signatures are those of the libraries that they stand in for.
    for package in FRONT_ENDS:
        yield from (name for name, _ in exported(import_module(f"ngp.compat.{package}")))


def command_line():
    for command, function in sorted(COMMANDS.items()):
        required, optional, hints = [], [], get_type_hints(function)
        for name, parameter in inspect.signature(function).parameters.items():
            flag = "--" + name.replace("_", "-")
            if parameter.default is parameter.empty:
                required.append(flag if parameter.kind is parameter.KEYWORD_ONLY else "ARGUMENT")
                continue
            optional.append(f"{flag}, by default {parameter.default}")
            for hint in (hints[name], *get_args(hints[name])):
                if get_origin(hint) is Literal:
                    optional += [f"{flag} {choice}" for choice in get_args(hint)]
        yield " ".join(["$ ngp", command, *required])
        yield from (f"$ ngp {command} {line}" for line in optional)


def json_keys(dataset, run, scratch):
    """The keys that `--json` prints, found by running each command that has it."""
    graph = scratch / "graph.g2o"
    graph.write_text("EDGE_SE2 0 1 1 0 0 1 0 0 1 0 1\n")
    calls = {"eval RUN": run, "info RUN": run, "info SCENE": dataset, "solve GRAPH": graph}
    for call, path in calls.items():
        with redirect_stdout(io.StringIO()) as printed:
            assert main([call.split()[0], str(path), "--json"]) == 0
        keys = _keys(json.loads(printed.getvalue()))
        yield from (f"$ ngp {call} --json prints {key}" for key in sorted(keys))


def settings():
    yield from (f"preset {file.stem}" for file in sorted(ROOT.glob("configs/*.toml")))
    source = "".join(file.read_text() for file in ROOT.glob("ngp/**/*.py"))
    yield from (f"variable {name}" for name in sorted({*re.findall(r'"(NGP_\w+)"', source)}))


def _keys(value):
    if isinstance(value, list) and value:
        yield from _keys(value[0])
    elif isinstance(value, dict):
        for key, inner in value.items():
            yield key
            yield from (f"{key}.{name}" for name in _keys(inner))


def _class_lines(name, cls):
    if issubclass(cls, enum.Enum):
        yield from (f"{name}.{member.name}" for member in cls)
        return
    is_made_by_users = not issubclass(cls, Exception) and "constructor" not in _internal(cls)
    yield name + (_signature(cls) if is_made_by_users else "")
    yield from (f"{name} derives from {base}" for base in _bases(cls))
    if issubclass(cls, tuple) and is_made_by_users and not cls._field_defaults:
        yield f"{name} unpacks into {len(cls._fields)} values"
    yield from _member_lines(name, cls)


def _bases(cls):
    """Those that a user may test for."""
    known = {*_public_classes(), Module, Optimizer, ValueError, RuntimeError, UserWarning}
    return [base.__name__ for base in cls.__mro__[1:] if base in known]


def _member_lines(name, cls):
    """The members that `cls` does not inherit from another public class or another library."""
    members, inherited = set(), set()
    for base in cls.__mro__:
        if base.__module__.startswith("ngp."):
            found = {*vars(base), *inspect.get_annotations(base), *_assigned(base)}
            is_described = base is not cls and base in _public_classes()
            (inherited if is_described else members).update(found)
    for member in sorted(members - inherited - _internal(cls) - {*_HOOKS}):
        value = getattr(cls, member, None)
        if member.startswith("_") and member not in _OPERATORS:
            continue
        if not (inspect.isfunction(value) or inspect.ismethod(value)):
            yield f"{name}.{member}"
        elif value.__module__.startswith("ngp."):
            yield f"{name}.{member}{_signature(value)}"


@cache
def _public_classes():
    return {value for _, value in exported() if inspect.isclass(value)}


def _internal(cls):
    """The members that a docstring's last paragraph, "Internal: `a`, `b`.", keeps private."""
    docs = (vars(base).get("__doc__") or "" for base in cls.__mro__)
    return {word for doc in docs for word in re.findall(r"\w+", doc.partition("Internal:")[2])}


def _assigned(cls):
    """The attributes that the methods of `cls` give to `self`."""
    for method in vars(cls).values():
        if inspect.isfunction(method) and method.__code__.co_filename == inspect.getfile(cls):
            for node in ast.walk(ast.parse(textwrap.dedent(inspect.getsource(method)))):
                match node:
                    case ast.Attribute(value=ast.Name(id="self"), ctx=ast.Store()):
                        yield node.attr


def _signature(function):
    """Without types, and with defaults that read as Python."""
    parts = []
    for name, parameter in inspect.signature(function).parameters.items():
        stars = {parameter.VAR_POSITIONAL: "*", parameter.VAR_KEYWORD: "**"}.get(parameter.kind, "")
        if parameter.kind is parameter.KEYWORD_ONLY and not any(p[0] == "*" for p in parts):
            parts.append("*")
        default = "" if parameter.default is parameter.empty else f"={_plain(parameter.default)}"
        if name != "self":
            parts.append(stars + name + default)
    return f"({', '.join(parts)})"


def _plain(default):
    if isinstance(default, Path):
        return repr(default.as_posix())
    if isinstance(default, tuple):
        return f"({', '.join(map(_plain, default))})"
    return repr(default) if isinstance(default, int | float | str | dtype | None) else "..."
