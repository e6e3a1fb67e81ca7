"""Which names the API reference shows, and so which are public."""

import dataclasses
import enum
import inspect
import re
from collections.abc import Iterator
from functools import cache
from types import ModuleType
from typing import Any

import ngp

OPERATORS = {"__call__", "__enter__", "__getitem__", "__iter__", "__len__"}
# Overrides that torch calls, and not the user.
HOOKS = {"extra_repr", "get_extra_state", "set_extra_state"}


def exported(module: ModuleType = ngp) -> Iterator[tuple[str, Any]]:
    """The full name and the value of all in a module's `__all__`, and in those of its modules."""
    values = {f"{module.__name__}.{name}": getattr(module, name) for name in module.__all__}
    yield from values.items()
    for inner in filter(inspect.ismodule, values.values()):
        yield from exported(inner)


@cache
def first_names() -> dict[int, str]:
    """By each value's id, the name that it is described under. Some have several."""
    return {id(value): name for name, value in reversed(list(exported()))}


def internal(cls: type) -> set[str]:
    """The words of a docstring's last paragraph, "Internal: the constructor, `a`, `b`."."""
    docs = (vars(base).get("__doc__") or "" for base in cls.__mro__)
    return {word for doc in docs for word in re.findall(r"\w+", doc.partition("Internal:")[2])}


def described(cls: type) -> set[str]:
    """The attributes that a docstring lists under "Attributes:"."""
    section = inspect.cleandoc(vars(cls).get("__doc__") or "").partition("Attributes:")[2]
    entries = re.findall(r"^    (\w[\w, ]*):", section.partition("\n\n")[0], re.M)
    return {name for entry in entries for name in entry.split(", ")}


def fields(cls: type) -> set[str]:
    """Those of a dataclass or a named tuple."""
    if dataclasses.is_dataclass(cls):
        return {field.name for field in dataclasses.fields(cls)}
    return set(getattr(cls, "_fields", ()))


def members(cls: type) -> list[str]:
    """Methods, properties, fields and described attributes, but not those of a public base."""
    if issubclass(cls, enum.Enum):
        return list(cls.__members__)
    own: dict[str, None] = {}
    inherited: set[str] = set()
    for base in cls.__mro__:
        if base.__module__.startswith("ngp."):
            names = [*inspect.get_annotations(base), *vars(base), *sorted(described(base))]
            if base is not cls and id(base) in first_names():
                inherited.update(names)
            else:
                own |= dict.fromkeys(name for name in names if _is_shown(base, name))
    return [name for name in own if name not in inherited | internal(cls) | HOOKS]


def _is_shown(cls: type, name: str) -> bool:
    if name.startswith("_"):
        return name in OPERATORS
    return name in {*vars(cls), *described(cls), *fields(cls)}


@cache
def pages() -> dict[str, str]:
    """For `ngp` and each of its packages, a page of mkdocstrings' directives."""
    modules = filter(inspect.ismodule, (getattr(ngp, name) for name in ngp.__all__))
    return {module.__name__: _page(module, 1) for module in (ngp, *modules)}


def address(value: Any) -> str:
    """Of the entry for a public value."""
    package = ".".join(first_names()[id(value)].split(".")[:2])
    return f"{package if package in pages() else 'ngp'}.md#{_path(value)}"


def _path(value: Any) -> str:
    """Where it is defined, since a package may have both a function and a file of one name."""
    if inspect.ismodule(value):
        return value.__name__
    defined = value if inspect.isfunction(value) or inspect.isclass(value) else type(value)
    return f"{defined.__module__}.{defined.__name__}"


def _page(module: ModuleType, level: int) -> str:
    values = {f"{module.__name__}.{name}": getattr(module, name) for name in module.__all__}
    parts = [_entry(module.__name__, module, level)]
    if others := [first for n, value in values.items() if (first := first_names()[id(value)]) != n]:
        parts.append("Also in this package: " + ", ".join(f"`{name}`" for name in others) + ".")
    # Functions first, since most programs start from one.
    for name, value in sorted(values.items(), key=lambda item: not inspect.isfunction(item[1])):
        if first_names()[id(value)] == name and not inspect.ismodule(value):
            parts.append(_entry(name.rpartition(".")[2], value, level + 1))
    if module is not ngp:
        parts += [_page(inner, level + 1) for inner in filter(inspect.ismodule, values.values())]
    return "\n\n".join(parts)


def _entry(title: str, value: Any, level: int) -> str:
    options = {"heading": title, "toc_label": title, "heading_level": level, "members": False}
    if not inspect.isfunction(value) and not inspect.ismodule(value):
        cls = value if inspect.isclass(value) else type(value)
        has_constructor = cls is value and "constructor" not in internal(cls)
        shown = described(cls) | (fields(cls) if has_constructor else set())
        names = [name for name in members(cls) if name not in shown]
        options["members"] = options["inherited_members"] = names or False
        options["show_bases"] = cls is value and id(cls.__bases__[0]) in first_names()
        options["merge_init_into_class"] = has_constructor
    return f"::: {_path(value)}\n    options: {options}"
