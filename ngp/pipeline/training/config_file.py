"""Read TOML files and presets into nested frozen dataclasses."""

import difflib
import os
import reprlib
import tomllib
from dataclasses import is_dataclass
from pathlib import Path
from typing import Any, TypeVar

from ngp.errors import InputError
from ngp.io.files.text import decode_text
from ngp.pipeline.bundled import PRESETS

FORMAT_VERSION = 1
_MAX_BYTES = 1 << 16
_MAX_DOTS = 100  # in a line. The parser takes quadratic memory over a dotted key.

Config = TypeVar("Config")


def preset_names() -> list[str]:
    """The names that `read_config` takes in place of a file."""
    return sorted(file.stem for file in PRESETS.glob("*.toml"))


def read_config(config_type: type[Config], source: str | os.PathLike[str]) -> Config:
    """Read a TOML file, or the preset of that name, into a dataclass. Its tables are dataclasses.

    Raises:
        InputError: The file is unreadable, a key is unknown, or a value does not fit.
    """
    import msgspec

    file = _locate(os.fspath(source))
    table = _parse(file)
    if (version := table.pop("format_version", 1)) != FORMAT_VERSION:
        raise InputError(
            f"{file} has format version {reprlib.repr(version)}, but this release reads only "
            f"version {FORMAT_VERSION}. Upgrade fused-ngp to read newer config files."
        )
    try:
        _check_keys(table, config_type())
        return msgspec.convert(table, config_type)
    except (InputError, msgspec.ValidationError) as error:
        # TOML has no null: a setting is left open by leaving it out.
        cause = str(error).replace(" | null", "").replace("`object`", "a table").replace("$.", "")
        raise InputError(f"{file}: {cause}") from error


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


def _check_keys(table: dict[str, Any], defaults: object, prefix: str = "") -> None:
    """msgspec passes over unknown keys. Point to the nearest, in this table or one below it."""
    known = vars(defaults)
    for name, value in table.items():
        if name not in known:
            keys = {key: key for key in known}
            for outer in (key for key in known if is_dataclass(known[key])):
                keys |= {key: f"{outer}.{key}" for key in vars(known[outer])}
            (nearest,) = difflib.get_close_matches(name.lower(), keys, n=1, cutoff=0)
            raise InputError(
                f"unknown key '{prefix}{name}'. Did you mean '{prefix}{keys[nearest]}'? "
                f"Valid here: {', '.join(known)}."
            )
        if isinstance(value, dict) and is_dataclass(known[name]):
            _check_keys(value, known[name], f"{prefix}{name}.")
