"""How pictures slide when cameras move, and the common motion that no picture shows."""

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from ngp.geometry.lie import SE3
from ngp.geometry.lie.group import stack_matrix

_SUBJECT_SIZE = 0.15  # half its side, as a part of its distance


def pixel_flow(directions: Tensor, distances: Tensor, focal: Tensor) -> Tensor:
    """[R, 2, 6]: after a small SE3 step of the camera, a pixel sees what lay this far from it.

    The lens is left out. That bends a search's steps a little, but does not move where it ends.

    Args:
        directions: [R, 3] unit vectors through the pixels, in the camera's frame.
        distances: [R] along those, to what the pixels see.
        focal: [R, 2] or [2], in pixels.
    """
    x, y = (directions[:, :2] / directions[:, 2:]).unbind(-1)
    nearness = 1 / (distances * directions[:, 2])
    zero = 0 * x
    return focal[..., None] * stack_matrix(
        (nearness, zero, -x * nearness, -x * y, 1 + x * x, -y),
        (zero, nearness, -y * nearness, -1 - y * y, x * y, x),
    )


class Gauge:
    """Keeps moved cameras in the frame of the `given` ones, SE3 [N, 3, 4].

    No camera is pinned, as its error would become the whole scene's. Instead the cameras' common
    motion is taken out. It is fitted by how far their pictures of a subject at `distance` slide,
    which keeps that subject where the given cameras, on average, saw it.
    """

    def __init__(self, given: Tensor, distance: float) -> None:
        self.given = given
        back = SE3.inverse(given)
        # What the world's six rigid motions and its growth are, as steps of each camera.
        motions = torch.cat([SE3.adjoint(back), pad(back[..., 3:], (0, 0, 0, 3))], dim=-1)
        sides = given.new_tensor([-_SUBJECT_SIZE, _SUBJECT_SIZE])
        corners = distance * torch.cartesian_prod(sides, sides, 1 + sides)
        flow = pixel_flow(normalize(corners), corners.norm(dim=1), given.new_ones(2)).flatten(0, 1)
        weighted = (flow.T @ flow @ motions).flatten(0, 1).T
        self._motions = motions.flatten(0, 1)  # [6 N, 7]
        self._fit = torch.linalg.pinv(weighted @ self._motions, hermitian=True) @ weighted

    def fix(self, poses: Tensor) -> Tensor:
        """`poses` without their common motion from the given ones, to first order."""
        moves = SE3.local(self.given, poses).flatten()
        return SE3.retract(self.given, (moves - self._motions @ (self._fit @ moves)).view(-1, 6))
