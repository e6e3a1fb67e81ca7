"""Finds the methods that a program has replaced, which a faster path must not skip."""

from collections.abc import Collection, Iterable, Set
from functools import lru_cache

from ngp.errors import InputError


def overridden(thing: object, names: Set[str]) -> bool:
    """Whether `thing` has any of `names` from elsewhere than this front end.

    A solve asks this of every cost and variable, so it must be quick.
    """
    kind: type = type(thing)
    for space in _foreign_spaces(kind):
        if not names.isdisjoint(space):
            return True
    return not names.isdisjoint(thing.__dict__)


def refuse_overrides(thing: object, names: Iterable[str]) -> None:
    kind, own = (thing, {}) if isinstance(thing, type) else (type(thing), vars(thing))
    for name in names:
        if any(name in space for space in (own, *_foreign_spaces(kind))):
            raise InputError(
                f"{kind.__name__} overrides {name}, which fused-ngp's solver would not call."
            )


@lru_cache(maxsize=256)
def _foreign_spaces(kind: type) -> tuple[Collection[str], ...]:
    ours = f"{__package__}."
    return tuple(vars(base) for base in kind.__mro__[:-1] if not base.__module__.startswith(ours))
