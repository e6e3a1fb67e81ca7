"""The largest datasets that are read."""

from ngp.errors import InputError

__all__ = ["MAX_FRAMES", "MAX_IMAGES", "MAX_POINTS", "N_POINTS_KEPT", "check_count"]

MAX_FRAMES = 100_000  # of a camera path, since frame numbers have five digits
MAX_IMAGES = 100_000
MAX_POINTS = 100_000_000
N_POINTS_KEPT = 50_000  # Points only tell where the scene is, so more would add nothing.


def check_count(count: int, what: str, limit: int) -> None:
    if count > limit:
        raise InputError(f"{count:,} {what} are over the limit of {limit:,}. Use a part of them.")
