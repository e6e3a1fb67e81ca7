"""Gathering what a loader repaired or skipped, so that each kind is reported once."""

import warnings
from collections.abc import Iterable

from ngp.errors import NgpWarning


class Repairs:
    """Notes about one input, grouped by what was done."""

    def __init__(self, source: object) -> None:
        self._source = source
        self._subjects: dict[str, list[str]] = {}

    def note(self, what: str, subject: str) -> None:
        """Record that `what`, a sentence without its full stop, applies to `subject`."""
        self._subjects.setdefault(what, []).append(subject)

    def warn(self) -> None:
        """Issue one `NgpWarning` per kind of note, addressed to the loader's caller."""
        for what, subjects in self._subjects.items():
            warnings.warn(f"{self._source}: {what}: {first_few(subjects)}", NgpWarning, 3)


def first_few(names: Iterable[str], n_shown: int = 3) -> str:
    """The start of a list for a message, with its length if it is cut short."""
    distinct = list(dict.fromkeys(names))
    shown = ", ".join(distinct[:n_shown])
    return shown if len(distinct) <= n_shown else f"{shown}, ... ({len(distinct)} in all)"
