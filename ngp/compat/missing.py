"""Errors that say so when a program asks a front end for a name that only the original has."""

import dis
import sys
from contextlib import suppress
from types import ModuleType
from typing import TYPE_CHECKING, Any, NoReturn

_PREFIX = "ngp.compat."


def explain_missing_names(module: ModuleType) -> None:
    def missing(name: str) -> NoReturn:
        # `from module import name` would replace an AttributeError by a message of its own.
        caller = sys._getframe(1)
        importing = dis.opname[caller.f_code.co_code[caller.f_lasti]] == "IMPORT_FROM"
        raise (ImportError if importing else AttributeError)(_message(f"{module.__name__}.{name}"))

    vars(module).setdefault("__getattr__", missing)
    vars(module).setdefault("__path__", [])  # Then a missing submodule gets to the finder too.
    if _LastFinder not in sys.meta_path:
        sys.meta_path.append(_LastFinder)


def refusing(name: str) -> type:
    """Stands for a function or class that programs import beside others, and may never use."""

    def refuse(*_: Any, **__: Any) -> NoReturn:
        raise NotImplementedError(_message(name))

    return type(name.rpartition(".")[2], (), {"__new__": refuse})


class Partial:
    """For a class that has only some of the original's members."""

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            with suppress(AttributeError):
                return super().__getattr__(name)
            raise AttributeError(
                f"{type(self).__name__}.{name} is not part of fused-ngp's front end."
            )


class _LastFinder:
    @staticmethod
    def find_spec(name: str, *_: Any) -> None:
        root = name.partition(".")[0]
        if getattr(sys.modules.get(root), "__name__", None) == _PREFIX + root:
            raise ModuleNotFoundError(_message(name), name=name)


def _message(name: str) -> str:
    name = name.removeprefix(_PREFIX)
    return f"{name} is not part of fused-ngp's front end for {name.partition('.')[0]}."
