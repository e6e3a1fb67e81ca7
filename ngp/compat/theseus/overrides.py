"""Finds the methods that a program has replaced, which a faster path must not skip."""

from collections.abc import Container, Iterable

from ngp.errors import InputError


def overridden(thing: object, names: Iterable[str]) -> list[str]:
    """Those of `names` that `thing` has from elsewhere than this front end."""
    kind = thing if isinstance(thing, type) else type(thing)
    ours = f"{__package__}."
    spaces: list[Container[str]] = [
        vars(base) for base in kind.__mro__[:-1] if not base.__module__.startswith(ours)
    ]
    spaces += [] if thing is kind else [vars(thing)]
    return [name for name in names if any(name in space for space in spaces)]


def refuse_overrides(thing: object, names: Iterable[str]) -> None:
    if found := overridden(thing, names):
        kind = thing if isinstance(thing, type) else type(thing)
        raise InputError(
            f"{kind.__name__} overrides {found[0]}, which fused-ngp's solver would not call."
        )
