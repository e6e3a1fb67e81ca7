"""Small JSON files beside a checkpoint, for what a user has done with its scene."""

import json
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from ngp.errors import InputError
from ngp.io.files.atomic import naming_write_errors, write_atomically
from ngp.io.files.json_file import as_numbers, read_json
from ngp.pipeline.scene.base import SceneBase
from ngp.pipeline.scene.provenance import given_centers

_T = TypeVar("_T")

_TOLERANCE = 1e-4  # in radii of the subject


@dataclass(frozen=True)
class Sidecar:
    """A format. Its files hold for any scene of the same photos, however far that is trained."""

    name: str
    version: int

    def read(self, file: Path, scene: SceneBase, parse: Callable[[Any], _T]) -> _T | None:
        """What `parse` makes of the file. None if there is none, or it is of other photos.

        Raises:
            InputError: It is damaged, another program's, or of a newer version.
        """
        if not os.path.lexists(file):
            return None
        document = self._own(file)
        try:
            shift = as_numbers(document["mean_camera"], "mean_camera", (3,)) - _mean_camera(scene)
            fits = np.abs(shift).max() <= _TOLERANCE * scene.bounds.radius
            return parse(document) if fits else None
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"{file} is damaged. Move it away, to go on without it.") from error

    def is_of_other_photos(self, file: Path, scene: SceneBase) -> bool:
        """Raises as `read` does."""
        return os.path.lexists(file) and not self.read(file, scene, bool)

    def write(self, file: Path, scene: SceneBase, contents: dict[str, Any]) -> None:
        """Without `contents` the file goes. One that is not of this format stays, with an error."""
        if os.path.lexists(file):
            self._own(file)
        if contents:
            document = {**self._header, "mean_camera": _mean_camera(scene), **contents}
            write_atomically(file, f"{json.dumps(document, indent=2)}\n".encode())
        else:
            with naming_write_errors(file):
                file.unlink(missing_ok=True)

    @property
    def _header(self) -> dict[str, Any]:
        return {"format": self.name, "format_version": self.version}

    def _own(self, file: Path) -> dict[str, Any]:
        document = read_json(file)
        if any(document.get(key) != value for key, value in self._header.items()):
            raise InputError(
                f"{file} is another program's, or from a newer release of fused-ngp. Move it away."
            )
        return document


def _mean_camera(scene: SceneBase) -> list[float]:
    return given_centers(scene).mean(dim=0).tolist()
