"""Finds where a photo was taken, by comparing it with renders of a trained scene.

The search goes from a thumbnail to the full photo. At each size it renders only the pixels on
edges, since the others say nothing about the pose.
"""

import math
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, pad

from ngp.errors import InputError
from ngp.geometry import Cameras
from ngp.geometry.gauge import pixel_flow
from ngp.geometry.lie import SE3
from ngp.pipeline.scene.provenance import is_only_subject
from ngp.pipeline.scene.rendering import render_rays
from ngp.pipeline.scene.scene import Scene
from ngp.solver import Cauchy, Cost, LevenbergMarquardt, Variables, solve

_N_RAYS = 16384  # for one comparison
_MAX_RAYS_ACROSS = 4  # a pixel of a thumbnail
_MIN_SIDE = 8
_OUTLIER_ERROR = 0.3
_EMPTY_WEIGHT = 1e-2  # Where a pixel sees less than this, it is taken to see the scene's centre.
_OPTIMIZER = LevenbergMarquardt(max_iterations=12, damping=1e-3, rel_tolerance=1e-3)


@torch.no_grad()
def place_photo(
    scene: Scene, photo: Tensor, guess: Cameras, *, max_degrees: float = 10.0
) -> Cameras:
    """The camera `guess`, moved to where its render best matches `photo`.

    The search is local: it returns a pose even for a photo of something else. Compare a render
    from that pose with the photo to tell.

    Args:
        photo: uint8 [H, W, 4] with straight alpha, as from `ngp.io.read_image`. Around an object
            that was trained from cut-out photos, it must be transparent too.
        guess: One camera of the photo's size. Its intrinsics and lens are kept.
        max_degrees: How far across the view the guess may be off. Less is quicker.

    Raises:
        InputError: The arguments do not fit, the photo is blank, or the guess sees nothing.
    """
    _check_arguments(photo, guess, max_degrees)
    rgba = photo.to(scene.device).permute(2, 0, 1) / 255
    pyramid = [torch.cat([rgba[:3] * rgba[3:], rgba[3:]])]
    reach = math.radians(max_degrees) * float(guess.intrinsics[0, :2].mean())
    while 2 ** len(pyramid) <= reach and min(pyramid[-1].shape[1:]) >= 2 * _MIN_SIDE:
        pyramid.append(avg_pool2d(pyramid[-1], 2))

    pose = scene.bounds.normalize_poses(guess.world_from_camera.cpu())
    for level, image in reversed(list(enumerate(pyramid))):
        unknown = Variables("the camera", SE3, pose[None])
        cost = _PhotoError(unknown, scene, guess, image, shrink=2**level)
        if level == len(pyramid) - 1 and not cost.render(pose[0])[:, 3].any():
            raise InputError("The guess sees nothing of the scene. Aim it at the subject.")
        pose = solve([cost], _OPTIMIZER)[unknown][0]
    return replace(guess, world_from_camera=scene.bounds.denormalize_poses(pose))


class _PhotoError(Cost):
    """Render minus `image` [4, H, W], which is premultiplied and `shrink` times too small.

    The Jacobian takes its slopes from the image, as a render that matches has the same.
    """

    is_double = False

    def __init__(
        self, pose: Variables, scene: Scene, camera: Cameras, image: Tensor, shrink: int
    ) -> None:
        super().__init__([pose[0]], {}, loss=Cauchy(_OUTLIER_ERROR, per_component=True))
        padded = pad(image, (1, 1, 1, 1), mode="replicate")
        across = padded[:, 1:-1, 2:] - padded[:, 1:-1, :-2]
        down = padded[:, 2:, 1:-1] - padded[:, :-2, 1:-1]
        n_across = min(shrink, _MAX_RAYS_ACROSS)
        steepness = (across.square() + down.square()).sum(dim=0).sqrt()
        rows, columns = _spread_over(steepness, _N_RAYS // n_across**2)

        self.is_part = is_only_subject(scene)
        self.field, self.focal = scene.field, camera.intrinsics[0, :2].to(image)
        self.targets = image[:, rows, columns].T  # [P, 4]
        slopes = torch.stack([across[:, rows, columns].T, down[:, rows, columns].T], dim=-1)
        self.slopes = slopes / (2 * shrink)  # [P, 4, 2], for each pixel of the full photo
        inside = (
            torch.cartesian_prod(*[torch.arange(n_across, device="cpu")] * 2) + 0.5
        ) / n_across
        pixels = shrink * (torch.stack([columns, rows], dim=-1).cpu()[:, None] + inside)
        _, directions = replace(camera, world_from_camera=torch.eye(4)).rays(pixels[None])
        self.directions = directions[0].to(image)  # [P, rays, 3] in the camera's frame

    def render(self, pose: Tensor) -> Tensor:
        """[P, 5]: premultiplied colour, opacity, and distance times opacity."""
        pose = pose.to(self.directions)
        directions = self.directions.flatten(0, 1) @ pose[:, :3].T
        seen = render_rays(self.field, pose[:, 3].expand_as(directions).contiguous(), directions)
        sums = torch.column_stack([seen.color, seen.opacity, seen.opacity * seen.depth])
        return sums.view(len(self.targets), -1, 5).mean(dim=1)

    def residual(self, *elements: Tensor) -> Tensor:
        return self.linearize(*elements)[0]

    def linearize(self, *elements: Tensor) -> tuple[Tensor, Tensor]:
        pose = elements[0][0, 0]
        rgba, depth = self.render(pose).split(4, dim=1)
        to_center = max(1.0, float(pose[:, 3].norm()))
        distances = (depth[:, 0] + _EMPTY_WEIGHT * to_center) / (rgba[:, 3] + _EMPTY_WEIGHT)
        jacobian = self.slopes @ pixel_flow(self.directions.mean(dim=1), distances, self.focal)
        # The photo of a subject shows its surroundings too, which have no say.
        share = rgba[:, 3:] if self.is_part else torch.ones_like(depth)
        errors, jacobian = rgba - share * self.targets, share[..., None] * jacobian
        return errors.view(1, 1, -1).to(pose), jacobian.view(1, 1, -1, 6).to(pose)


def _spread_over(weights: Tensor, n: int) -> tuple[Tensor, Tensor]:
    """The rows and columns of up to `n` pixels, evenly spaced by their `weights` [H, W]."""
    running = weights.flatten().double().cumsum(dim=0)
    if not running[-1]:
        raise InputError("The photo is of one colour, so nothing in it tells where it was taken.")
    marks = running[-1] * (torch.arange(n).to(running) + 0.5) / n
    chosen = torch.searchsorted(running, marks).unique()
    return chosen // weights.shape[1], chosen % weights.shape[1]


def _check_arguments(photo: Tensor, guess: Cameras, max_degrees: float) -> None:
    if not isinstance(photo, Tensor) or not isinstance(guess, Cameras):
        found = f"{type(photo).__name__} and {type(guess).__name__}"
        raise TypeError(f"photo must be a tensor and guess ngp.Cameras, got {found}")
    if len(guess) != 1:
        raise InputError(f"guess must be one camera, got {guess}")
    width, height = guess.sizes[0].tolist()
    if photo.dtype != torch.uint8 or photo.shape != (height, width, 4):
        raise InputError(
            f"photo must be uint8 [{height}, {width}, 4] for {guess}, "
            f"got {photo.dtype} {list(photo.shape)}"
        )
    if not 0 <= max_degrees <= 180:
        raise InputError(f"max_degrees must be from 0 to 180, got {max_degrees}")
