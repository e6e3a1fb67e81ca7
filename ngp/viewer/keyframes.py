"""A smooth flight through chosen viewpoints."""

from collections.abc import Sequence

import numpy as np
from scipy.interpolate import PchipInterpolator
from scipy.spatial.transform import Rotation

from ngp.viewer.stage import Viewpoint

__all__ = ["flight"]

# Yaw about the stage's up, roll, and pitch about the camera's x axis. In this order the angles are
# well defined for a camera that looks straight down.
_ANGLES = "ZYX"


def flight(keyframes: Sequence[Viewpoint], n_between: int) -> list[Viewpoint]:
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
