"""The boxes that were erased from a run. They lie beside its checkpoint, which stays whole."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ngp.geometry import Box
from ngp.io.files.limits import check_count
from ngp.pipeline.run.sidecar import Sidecar
from ngp.pipeline.scene.base import SceneBase
from ngp.pipeline.scene.editing import box_record

_MAX_BOXES = 1000
_SUFFIX = ".erased.json"
_FORMAT = Sidecar("fused-ngp-erased", 1)


def read_erased(checkpoint: Path, scene: SceneBase) -> list[Box]:
    return _FORMAT.read(checkpoint.with_suffix(_SUFFIX), scene, _boxes) or []


def write_erased(checkpoint: Path, scene: SceneBase, boxes: Sequence[Box]) -> None:
    check_count(len(boxes), "erased boxes", _MAX_BOXES)
    contents = {"boxes": [box_record(box) for box in boxes]} if boxes else {}
    _FORMAT.write(checkpoint.with_suffix(_SUFFIX), scene, contents)


def _boxes(document: dict[str, Any]) -> list[Box]:
    check_count(len(document["boxes"]), "erased boxes", _MAX_BOXES)
    return [Box(**record) for record in document["boxes"]]
