"""The frame in which the browser sees a scene.

The browser computes in float32 and orbits about z. So on the stage z is up, the subject is at the
origin and its radius is 1, whatever the dataset's axes, units and offset.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.interpolate import PchipInterpolator
from scipy.spatial.transform import Rotation

from ngp.geometry import Box, Cameras
from ngp.geometry.upright import upright_axes
from ngp.io.files.json_file import as_number, as_numbers
from ngp.pipeline.scene.scene import Scene

THINNEST, FARTHEST = 0.01, 1000.0  # for a box

_NEAREST_PIVOT = 0.25
_WIDEST_FOV = math.radians(120)  # A pinhole cannot show all that a fisheye does.

# Yaw about the stage's up, roll, and pitch about the camera's x axis. In this order the angles are
# well defined for a camera that looks straight down.
_ANGLES = "ZYX"


class Viewpoint(NamedTuple):
    """A pinhole camera on the stage, with OpenCV axes."""

    wxyz: tuple[float, ...]
    position: tuple[float, ...]
    fov: float  # vertical, in radians
    distance: float  # to the pivot, the point ahead about which it orbits

    @property
    def rotation(self) -> Rotation:
        return Rotation.from_quat(np.roll(self.wxyz, -1))

    @property
    def pivot(self) -> NDArray[np.float64]:
        return self.position + self.rotation.apply([0, 0, self.distance])

    @classmethod
    def of(
        cls, rotation: Rotation, position: NDArray[np.float64], fov: float, distance: float
    ) -> "Viewpoint":
        wxyz = np.roll(rotation.as_quat(), 1)
        return cls(tuple(wxyz.tolist()), tuple(position.tolist()), float(fov), float(distance))

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> "Viewpoint":
        """The inverse of `_asdict`. Raises `ValueError` for numbers that make no camera."""
        wxyz, position = (
            tuple(as_numbers(record[key], key, (n,)).tolist())
            for key, n in (("wxyz", 4), ("position", 3))
        )
        fov, distance = (as_number(record[key], key) for key in ("fov", "distance"))
        if not (any(wxyz) and 0 < fov < math.pi and distance > 0):
            raise ValueError(f"no camera: {record}")
        return cls(wxyz, position, fov, distance)


class UprightBox(NamedTuple):
    """A box on the stage, turned about its own vertical axis by `turn` degrees."""

    center: tuple[float, ...]
    size: tuple[float, ...]
    turn: float

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> "UprightBox":
        center, size = (tuple(as_numbers(record[key], key, (3,))) for key in ("center", "size"))
        return cls(center, size, as_number(record["turn"], "turn"))

    @property
    def rotation(self) -> Rotation:
        return Rotation.from_euler("z", self.turn, degrees=True)

    @property
    def flags(self) -> list[str]:
        """For a command, which then has exactly the box of `in_scene`."""
        turn = ["--turn", f"{self.turn:g}"] if self.turn else []
        return ["--upright-crop", *(f"{x:.8g}" for x in self._corners().flat), *turn]

    def rounded(self) -> "UprightBox":
        """With numbers that a panel can show, and sides that do not meet."""
        center = np.clip(self.center, -FARTHEST, FARTHEST).round(3)
        size = np.clip(self.size, THINNEST, FARTHEST).round(3)
        return UprightBox(tuple(center.tolist()), tuple(size.tolist()), round(float(self.turn), 1))

    def in_scene(self, scene: Scene) -> Box:
        return scene.upright_box(*self._corners(), turn=self.turn)

    def _corners(self) -> NDArray[np.float64]:
        """[2, 3] along the box's own axes. Adding 0 takes the sign off a zero."""
        middle = self.rotation.inv().apply(self.center)
        return (middle + np.outer([-0.5, 0.5], self.size)).round(3) + 0.0


class Stage:
    """Converts between the stage and the dataset's frame, in float64."""

    def __init__(self, scene: Scene) -> None:
        self._center, self._radius = scene.bounds.center.numpy(), scene.bounds.radius
        self._world_from_stage = upright_axes(scene.up).numpy()

    def cameras(self, viewpoints: Sequence[Viewpoint], width: int, height: int) -> Cameras:
        """`viewpoints` in the dataset's frame."""
        poses, intrinsics = np.tile(np.eye(4), (len(viewpoints), 1, 1)), []
        for pose, viewpoint in zip(poses, viewpoints, strict=True):
            pose[:3, :3] = self._world_from_stage @ viewpoint.rotation.as_matrix()
            pose[:3, 3] = self._in_world(np.array(viewpoint.position))
            focal = height / 2 / math.tan(viewpoint.fov / 2)
            intrinsics.append([focal, focal, width / 2, height / 2])
        return Cameras(torch.from_numpy(poses), intrinsics, [width, height])

    def viewpoint(self, camera: Cameras) -> Viewpoint:
        """One camera of the dataset, with the pivot where its axis passes the subject."""
        pose = camera.world_from_camera[0].detach().cpu().numpy()
        axes = self._world_from_stage.T @ pose[:3, :3]
        position = (pose[:3, 3] - self._center) @ self._world_from_stage / self._radius
        fov = 2 * math.atan(int(camera.sizes[0, 1]) / 2 / float(camera.intrinsics[0, 1]))
        distance = max(-position @ axes[:, 2], _NEAREST_PIVOT)
        return Viewpoint.of(Rotation.from_matrix(axes), position, min(fov, _WIDEST_FOV), distance)

    def unit_from_stage(self, box: Box) -> list[list[float]]:
        """[3, 4], the affine map that takes `box` to the cube from -1 to 1."""
        rows = (box.axes / (box.size / 2)).T.numpy()
        shift = rows @ (self._center - box.center.numpy())
        return np.column_stack([self._radius * rows @ self._world_from_stage, shift]).tolist()

    def _in_world(self, point: NDArray[np.float64]) -> NDArray[np.float64]:
        return self._center + self._radius * (self._world_from_stage @ point)


def trajectory(keyframes: Sequence[Viewpoint], n_between: int) -> list[Viewpoint]:
    """Viewpoints of which every `n_between`th, from the first to the last, is a keyframe.

    Blending the pivot, the distance and the angles swings the camera around what it looks at, and
    keeps a level horizon level. No curve overshoots, so a keyframe that is given twice is a pause.
    """
    if len(keyframes) < 2:
        return list(keyframes)
    angles = np.unwrap([key.rotation.as_euler(_ANGLES) for key in keyframes], axis=0)
    others = [[*key.pivot, np.log(key.distance), key.fov] for key in keyframes]
    curve = PchipInterpolator(range(len(keyframes)), np.hstack([angles, others]))

    def at(time: float) -> Viewpoint:
        euler, pivot, (log_distance, fov) = np.split(curve(time), [3, 6])
        rotation, distance = Rotation.from_euler(_ANGLES, euler), np.exp(log_distance)
        return Viewpoint.of(rotation, pivot - rotation.apply([0, 0, distance]), fov, distance)

    frames = [keyframes[0]]
    for leg, end in enumerate(keyframes[1:]):
        frames += [*(at(leg + i / n_between) for i in range(1, n_between)), end]
    return frames
