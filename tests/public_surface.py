"""All that the manual shows of the Python API and the command line, as lines of text."""

import enum
import inspect
import io
import json
import re
from contextlib import redirect_stdout
from pathlib import Path
from typing import Literal, get_args, get_origin, get_type_hints

from torch import dtype
from torch.nn import Module
from torch.optim import Optimizer

from ngp.cli import main
from ngp.cli.commands import COMMANDS
from scripts.manual.reference import exported, fields, first_names, internal, members

ROOT = Path(__file__).parents[1]


def python_names():
    """Without the front ends', which are their originals'."""
    for name, value in exported():
        if (first := first_names()[id(value)]) != name:
            yield f"{name} is {first}"
        elif inspect.isfunction(value):
            yield name + _signature(value)
        elif inspect.isclass(value):
            yield from _class_lines(name, value)
        elif not inspect.ismodule(value):
            yield f"{name} is a {_base(type(value))}"
            yield from _member_lines(name, type(value))


def command_line():
    for command, function in sorted(COMMANDS.items()):
        required, optional, hints = [], [], get_type_hints(function)
        for name, parameter in inspect.signature(function).parameters.items():
            flag = "--" + name.replace("_", "-")
            if parameter.default is parameter.empty:
                required.append(flag if parameter.kind is parameter.KEYWORD_ONLY else "ARGUMENT")
                continue
            optional.append(f"{flag}, by default {parameter.default}".replace("\\", "/"))
            for hint in (hints[name], *get_args(hints[name])):
                if get_origin(hint) is Literal:
                    optional += [f"{flag} {choice}" for choice in get_args(hint)]
        yield " ".join(["$ ngp", command, *required])
        yield from (f"$ ngp {command} {line}" for line in optional)


def json_keys(dataset, run, scratch):
    """The keys that `--json` prints, found by running each command. `eval` writes into `run`."""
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
    manual = (ROOT / "docs/installing.md").read_text("utf-8")
    source = "".join(file.read_text("utf-8") for file in ROOT.glob("ngp/**/*.py"))
    names = sorted({*re.findall(r"NGP_\w+", manual)})
    yield from (f"variable {name}" for name in names if f'"{name}"' in source)


def _keys(value):
    if isinstance(value, list) and value:
        yield from _keys(value[0])
    elif isinstance(value, dict):
        for key, inner in value.items():
            yield key
            yield from (f"{key}.{name}" for name in _keys(inner))


def _class_lines(name, cls):
    is_made_by_users = "constructor" not in internal(cls)
    is_made_by_users &= not issubclass(cls, Exception | enum.Enum)
    yield name + (_signature(cls) if is_made_by_users else "")
    yield from (f"{name} derives from {base.__name__}" for base in _bases(cls))
    if issubclass(cls, tuple) and is_made_by_users and not cls._field_defaults:
        yield f"{name} unpacks into {len(cls._fields)} values"
    yield from _member_lines(name, cls, listed=fields(cls) if is_made_by_users else ())


def _bases(cls):
    """Those that a user may test for."""
    known = (Module, Optimizer, ValueError, RuntimeError, UserWarning)
    return [base for base in cls.__mro__[1:] if base in known or id(base) in first_names()]


def _base(cls):
    return _bases(cls)[0].__name__


def _member_lines(name, cls, listed=()):
    for member in sorted({*members(cls)} - {*listed}):
        value = getattr(cls, member, None)
        is_method = inspect.isfunction(value) or inspect.ismethod(value)
        yield f"{name}.{member}{_signature(value) if is_method else ''}"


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
