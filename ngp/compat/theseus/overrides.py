"""Finds the methods that a program has replaced, which a faster path must not skip."""

from collections.abc import Collection, Container
from functools import lru_cache

from ngp.errors import InputError


def overridden(thing: object, names: Collection[str]) -> list[str]:
    """Those of `names` that `thing` has from elsewhere than this front end."""
    is_class = isinstance(thing, type)
    spaces = _foreign_spaces(thing if is_class else type(thing))
    if not is_class and not vars(thing).keys().isdisjoint(names):
        spaces = *spaces, vars(thing)
    return [name for space in spaces for name in names if name in space] if spaces else []


def refuse_overrides(thing: object, names: Collection[str]) -> None:
    if found := overridden(thing, names):
        kind = thing if isinstance(thing, type) else type(thing)
        raise InputError(
            f"{kind.__name__} overrides {found[0]}, which fused-ngp's solver would not call."
        )


@lru_cache(maxsize=256)
def _foreign_spaces(kind: type) -> tuple[Container[str], ...]:
    ours = f"{__package__}."
    return tuple(vars(base) for base in kind.__mro__[:-1] if not base.__module__.startswith(ours))
