"""Read TOML files and presets into nested frozen dataclasses."""

import dataclasses
import difflib
import math
import os
import reprlib
import tomllib
import types
import typing
from pathlib import Path
from typing import Any, TypeVar

from ngp.errors import InputError
from ngp.io.files.text import decode_text
from ngp.pipeline.bundled import PRESETS

FORMAT_VERSION = 1
_MAX_BYTES = 1 << 16
_MAX_DOTS = 100  # in a line. The parser takes quadratic memory over a dotted key.

Config = TypeVar("Config")

_KIND_NAMES = {bool: "true or false", int: "an integer", float: "a finite number", str: "a string"}


def preset_names() -> list[str]:
    """The names that `read_config` takes in place of a file."""
    return sorted(file.stem for file in PRESETS.glob("*.toml"))


def read_config(config_type: type[Config], source: str | os.PathLike[str]) -> Config:
    """Read a TOML file, or the preset of that name, as changes to the defaults of `config_type`.

    Fields may be int, float, bool, str, a dataclass (a TOML table) or one of these `| None`.

    Raises:
        InputError: The file is unreadable, a key is unknown, or a value does not fit.
    """
    file = _locate(os.fspath(source))
    table = _parse(file)
    if (version := table.pop("format_version", 1)) != FORMAT_VERSION:
        raise InputError(
            f"{file} has format version {reprlib.repr(version)}, but this release reads only "
            f"version {FORMAT_VERSION}. Upgrade fused-ngp to read newer config files."
        )
    try:
        return _apply(config_type(), table, prefix="")
    except InputError as error:
        raise InputError(f"{file}: {error}") from error


def _parse(file: Path) -> dict[str, Any]:
    try:
        with file.open("rb") as stream:
            data = stream.read(_MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{file}: cannot be read ({error.strerror}).") from error
    if len(data) > _MAX_BYTES:
        raise InputError(f"{file} is over the limit of 64 KB for settings. Is it the right file?")
    lines = decode_text(data, file).splitlines()
    too_deep = f"{file}: its keys or values are nested too deeply. Settings are plain values."
    if any(line.partition("#")[0].count(".") > _MAX_DOTS for line in lines):
        raise InputError(too_deep)
    try:
        return tomllib.loads("\n".join(lines))
    except RecursionError as error:
        raise InputError(too_deep) from error
    except ValueError as error:
        raise InputError(f"{file}: not valid TOML: {error}.") from error


def _locate(source: str) -> Path:
    file = Path(source).expanduser()
    if source in preset_names() and not file.is_file():
        return PRESETS / f"{source}.toml"
    if not file.exists():
        raise InputError(
            f"{source}: no such config file or preset. "
            f"Give a TOML file or one of the presets: {', '.join(preset_names())}."
        )
    return file


def _apply(defaults: Any, table: dict[str, Any], prefix: str) -> Any:
    kinds = _field_kinds(type(defaults))
    changes = {}
    for name, value in table.items():
        key = prefix + name
        if name not in kinds:
            raise InputError(f"unknown key '{key}'. {_suggest(name, type(defaults), prefix)}")
        if not dataclasses.is_dataclass(kinds[name]):
            changes[name] = _convert(value, kinds[name], key)
        elif isinstance(value, dict):
            # The parent's default is the base, since it may differ from the child class's own.
            changes[name] = _apply(getattr(defaults, name) or kinds[name](), value, f"{key}.")
        else:
            raise InputError(
                f"'{key}' must be a table, written [{key}], not {reprlib.repr(value)}."
            )
    return dataclasses.replace(defaults, **changes)


def _convert(value: object, kind: type, key: str) -> object:
    if kind is float and type(value) is int and value.bit_length() <= 64:
        value = float(value)
    if type(value) is not kind or (isinstance(value, float) and not math.isfinite(value)):
        raise InputError(f"'{key}' must be {_KIND_NAMES[kind]}, not {reprlib.repr(value)}.")
    return value


def _field_kinds(config_type: type) -> dict[str, type]:
    """Each field's type without its `| None`, which TOML can only express by omission."""
    hints = typing.get_type_hints(config_type)
    kinds = {}
    for field in dataclasses.fields(config_type):
        kind = hints[field.name]
        if typing.get_origin(kind) in (types.UnionType, typing.Union):
            (kind,) = set(typing.get_args(kind)) - {types.NoneType}
        kinds[field.name] = kind
    return kinds


def _suggest(name: str, config_type: type, prefix: str) -> str:
    """Point to the nearest key, in this table or in one below it."""
    keys = _all_keys(config_type, prefix)
    nearest = max(keys, key=lambda key: _similarity(name, key.rpartition(".")[2]))
    return f"Did you mean '{nearest}'? Valid here: {', '.join(_field_kinds(config_type))}."


def _similarity(a: str, b: str) -> float:
    return difflib.SequenceMatcher(None, a.lower(), b).ratio()


def _all_keys(config_type: type, prefix: str) -> list[str]:
    kinds = _field_kinds(config_type)
    keys = [prefix + name for name in kinds]
    for name, kind in kinds.items():
        if dataclasses.is_dataclass(kind):
            keys += _all_keys(kind, f"{prefix}{name}.")
    return keys
