"""What a GLB file holds around its mesh: an upright root, a far-off origin, and cameras.

The nodes are  upright > origin > (parts, cameras).  Below `upright` all is in the mesh's own frame.
Files hold float32, so vertices and cameras are stored from `origin`. Programs compute in float32
too, so `upright` brings that place back to 0.
"""

import math
from typing import Any

import torch
from torch import Tensor

from ngp.errors import InputError
from ngp.geometry.arrays import TensorLike, as_float64
from ngp.geometry.cameras import Cameras

UPRIGHT_NODE = "ngp_upright"

_GL_FROM_CV = torch.tensor([1.0, -1.0, -1.0], dtype=torch.float64)


def add_stage(
    tree: dict[str, Any],
    origin: Tensor,
    extent: tuple[Tensor, Tensor],
    cameras: Cameras | None,
    up: TensorLike | None,
) -> None:
    """Put the parts of `tree` under the nodes above. `extent` is their corners from `origin`."""
    middle, diagonal = (extent[0] + extent[1]) / 2, float((extent[1] - extent[0]).norm()) or 1.0
    nodes = tree["nodes"] = [{"name": x["name"], "mesh": i} for i, x in enumerate(tree["meshes"])]
    for number, camera in enumerate(cameras or ()):
        pose = camera.world_from_camera[0].detach().cpu()
        place, name = pose[:3, 3] - origin, f"camera_{number:03}"
        lens = _lens(
            camera, near=diagonal / 1000, far=2 * (float((place - middle).norm()) + diagonal)
        )
        tree.setdefault("cameras", []).append({"name": name, **lens})
        nodes.append({"name": name, "camera": number, **_pose(pose[:3, :3] * _GL_FROM_CV, place)})
    nodes.append(
        {"name": "origin", "translation": origin.tolist(), "children": list(range(len(nodes)))}
    )
    if up is not None:
        turn = _onto_y(up)
        nodes.append(
            {"name": UPRIGHT_NODE, "children": [len(nodes) - 1], **_pose(turn, -turn @ origin)}
        )
    tree["scenes"], tree["scene"] = [{"nodes": [len(nodes) - 1]}], 0


def _lens(camera: Cameras, near: float, far: float) -> dict[str, Any]:
    """glTF has no principal point or distortion, so the whole lens goes into the extras."""
    (fx, fy, cx, cy), (width, height) = camera.intrinsics[0].tolist(), camera.sizes[0].tolist()
    extras = {"width": width, "height": height, "fx": fx, "fy": fy, "cx": cx, "cy": cy}
    extras |= {"distortion": camera.distortion[0].tolist(), "fisheye": bool(camera.fisheye)}
    across, down = width / 2 / fx, height / 2 / fy
    kind, view = "perspective", {"yfov": 2 * math.atan(down), "aspectRatio": across / down}
    if camera.orthographic:
        kind, view = "orthographic", {"xmag": across, "ymag": down}
    return {"type": kind, kind: view | {"znear": near, "zfar": far}, "extras": extras}


def _pose(rotation: Tensor, translation: Tensor) -> dict[str, list[float]]:
    from scipy.spatial.transform import Rotation

    quaternion = Rotation.from_matrix(rotation.numpy()).as_quat()
    return {"rotation": quaternion.tolist(), "translation": translation.tolist()}


def _onto_y(up: TensorLike) -> Tensor:
    """The least rotation [3, 3] that takes `up` to glTF's up, which is y."""
    from scipy.spatial.transform import Rotation

    up = as_float64("up", up).detach().cpu()
    if up.shape != (3,) or not 0 < up.norm() < math.inf:
        raise InputError(f"up must be three finite numbers, not all 0, got {up.tolist()}")
    return torch.from_numpy(Rotation.align_vectors([[0, 1, 0]], [up.tolist()])[0].as_matrix())
