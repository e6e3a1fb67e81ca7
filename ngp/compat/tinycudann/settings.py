"""Reads tiny-cuda-nn's configuration dicts."""

import warnings
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from numbers import Real
from typing import Any

from ngp.errors import InputError, NgpWarning


class Settings:
    """A dict that notes what is read from it. Names ignore letter case, and keys do not."""

    def __init__(self, title: str, given: Mapping[str, Any]) -> None:
        if not isinstance(given, Mapping):
            raise InputError(f"{title} must be a dict, got {type(given).__name__}")
        self.title, self._given = title, given
        self._known: set[str] = set()
        self.resolved: dict[str, Any] = {}  # what was read, with the defaults filled in

    def get(self, key: str, default: Any = None) -> Any:
        self._known.add(key)
        if (value := self._given.get(key, default)) is not None:
            self.resolved[key] = value
        return value

    def has(self, key: str) -> bool:
        return self.get(key) is not None

    def number(self, key: str, default: float | None = None) -> float:
        value = self.get(key, default)
        value = value.item() if getattr(value, "ndim", None) == 0 else value
        if not isinstance(value, Real):
            raise InputError(f"{self.title}['{key}'] must be a number, got {value!r}")
        self.resolved[key] = value
        return float(value)

    def count(self, key: str, default: int | None = None) -> int:
        if not (value := self.number(key, default)).is_integer() or value < 0:
            raise InputError(f"{self.title}['{key}'] must be a whole number from 0, got {value}")
        return int(value)

    def name(self, key: str, default: str, choices: Iterable[str]) -> str:
        """One of `choices`, as it is spelt there."""
        by_letters, value = {name.lower(): name for name in choices}, self.get(key, default)
        if (name := by_letters.get(str(value).lower().replace(" ", ""))) is None:
            names = ", ".join(by_letters.values())
            raise InputError(f"{self.title}['{key}'] must be one of {names}, got {value!r}")
        self.resolved[key] = name
        return name

    def warn_of_typos(self) -> None:
        """Unknown keys are ignored, as in the original, but one near a missing key is suspect."""
        missing = sorted(self._known - self._given.keys())
        for key in self._given.keys() - self._known:
            if meant := get_close_matches(str(key).lower(), missing, 1, cutoff=0.8):
                message = f"{self.title} ignores the key '{key}'. Did you mean '{meant[0]}'?"
                warnings.warn(message, NgpWarning, stacklevel=2)
