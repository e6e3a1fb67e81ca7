"""The flags by which several commands take a part of a scene."""

from typing import Annotated

from tyro.conf import arg

from ngp.errors import InputError
from ngp.geometry import Box
from ngp.pipeline.scene.scene import Scene

_Corners = tuple[float, float, float, float, float, float]
_METAVAR = "X0 Y0 Z0 X1 Y1 Z1"

Crop = Annotated[
    _Corners | None,
    arg(metavar=_METAVAR, help="The part to take: a box's corners, in the dataset's frame."),
]
UprightCrop = Annotated[
    _Corners | None,
    arg(metavar=_METAVAR, help="The same as the viewer has it: z up, in radii of the subject."),
]
Turn = Annotated[
    float | None, arg(metavar="DEGREES", help="How far --upright-crop is turned about its z axis.")
]


def chosen_box(scene: Scene, crop: Crop, upright_crop: UprightCrop, turn: Turn) -> Box | None:
    if crop and upright_crop:
        raise InputError("Give --crop or --upright-crop, not both.")
    if upright_crop:
        return scene.upright_box(upright_crop[:3], upright_crop[3:], turn=turn or 0.0)
    if turn is not None:
        raise InputError("--turn turns the box of --upright-crop. Give that too.")
    return Box.between(crop[:3], crop[3:]) if crop else None
