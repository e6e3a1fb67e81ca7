"""The pictures that splats are fitted to: a scene's photos, or its renders in their place."""

import math
from dataclasses import replace
from typing import NamedTuple

import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate, pad

from ngp.geometry import Cameras
from ngp.geometry.bounds import normalized_cameras
from ngp.io.datasets.photos import Photos
from ngp.io.datasets.views import map_on_threads
from ngp.io.images.codec import as_rgba, box_filter, quantize
from ngp.native.splats import BLUR, SplatView
from ngp.pipeline.scene.base import SceneBase
from ngp.pipeline.scene.editing import is_cropped, is_edited
from ngp.pipeline.scene.exposure import gains_at
from ngp.pipeline.scene.meshing.training_photos import TrainingPhotos
from ngp.pipeline.scene.provenance import is_only_subject
from ngp.splats.rendering import splat_views

_OPAQUE = 0.9  # Rays through a field stop short of full opacity.
# A photo shows something else than the render where their means over such blocks are so far apart.
_BLOCK, _MOST_BIAS = 8, 0.08

# A novel view has one pixel in so many each way, and counts as this part of a photo.
_NOVEL_STRIDE, _NOVEL_WEIGHT = 4, 0.5


class Target(NamedTuple):
    camera: Cameras  # in the normalised frame
    view: SplatView  # the same for the kernels
    pixels: Tensor  # uint8 [H, W, 4], with straight alpha
    weights: Tensor | None  # uint8 [H, W], 0 where masked
    gains: Tensor  # [3], from the splats' colours to the picture's
    weight: float = 1.0  # of each pixel's loss


def is_part(scene: SceneBase) -> bool:
    """Whether it is cut out of its surroundings, and so has no sky."""
    return is_only_subject(scene) or is_cropped(scene)


def has_sky(scene: SceneBase) -> bool:
    """Whether what its photos show behind all matter is in it, and stands still."""
    if is_part(scene):
        return False
    return scene.backdrop.config.fixed_to == "world" if scene.backdrop else scene.bounds.contracted


def shows_all(scene: SceneBase) -> bool:
    """Whether splats of the scene can show all that its photos do."""
    return not (is_part(scene) or is_edited(scene) or (scene.backdrop and not has_sky(scene)))


def choose_views(scene: SceneBase, photos: TrainingPhotos, most_renders: int) -> list[int]:
    """Those of `scene.cameras` to fit to. Of those that need a render, no more than so many."""
    views = range(len(scene.cameras))
    plain = [index for index in views if index in photos and shows_all(scene)]
    others = sorted(set(views) - set(plain))
    n = min(len(others), math.ceil(most_renders * len(others) / len(views)))
    return sorted(plain + [others[k * len(others) // n] for k in range(n)])


def make_target(scene: SceneBase, index: int, photo: Photos | None, most_pixels: float) -> Target:
    """For the scene's camera `index`, with its sides divided until it has no more pixels."""
    camera, weights = scene.cameras[index], None
    factor = _factor(camera, most_pixels)
    small = _downscaled(camera, factor)
    # What of a photo's exposure follows its view is in the scene's renders, so splats learn it too.
    gains = torch.ones(3)
    if photo is not None and scene.gains is not None:
        usual = gains_at(camera, scene.cameras, scene.gains, scene.bounds)[0]
        gains = scene.gains[index].cpu() / usual
    if photo is not None:
        if not photo.cameras.sizes.equal(camera.sizes):  # It was loaded with another downscale.
            camera = replace(photo.cameras, world_from_camera=camera.world_from_camera)
            small = _downscaled(camera, factor := _factor(camera, most_pixels))
        usable = None if photo.usable is None else photo.part(photo.usable, 0).byte() * 255
        pixels, weights = _shrunk(photo.image(0), usable, factor)
    if photo is None or not shows_all(scene):
        picture = _render(scene, small, preview=True)
        if photo is not None:
            picture[..., :3] = _with_detail(picture, pixels[..., :3] / (255 * gains), weights)
        pixels, weights, gains = torch.from_numpy(quantize(picture)), None, torch.ones(3)
    return _target(normalized_cameras(small, scene.bounds), pixels, weights, gains.to(scene.device))


def novel_target(scene: SceneBase, camera: Cameras, most_pixels: float) -> Target:
    """Some of the pixels of the field's render. Splats are sampled alike, with no more blur."""
    camera = _downscaled(camera, _factor(camera, most_pixels))
    stride = min(_NOVEL_STRIDE, *camera.sizes[0].tolist())
    camera = _downscaled(camera, stride)
    pixels = torch.from_numpy(quantize(_render(scene, camera, preview=False)))
    gains = torch.ones(3, device=scene.device)
    target = _target(normalized_cameras(camera, scene.bounds), pixels, None, gains)
    view = target.view._replace(blur=BLUR / stride**2)
    return target._replace(view=view, weight=_NOVEL_WEIGHT * stride**2)


def coarsened(targets: list[Target], factor: int) -> list[Target]:
    def coarsen(target: Target) -> Target:
        own = min(factor, *target.pixels.shape[:2])
        layers = _shrunk(target.pixels, target.weights, own)
        return _target(_downscaled(target.camera, own), *layers, target.gains)

    return targets if factor == 1 else map_on_threads(coarsen, targets)


def _target(camera: Cameras, pixels: Tensor, weights: Tensor | None, gains: Tensor) -> Target:
    (view,) = splat_views(camera, torch.zeros(3), gains)
    weights = None if weights is None else weights.to(gains.device)
    return Target(camera, view, pixels.to(gains.device), weights, gains)


def _factor(camera: Cameras, most_pixels: float) -> int:
    width, height = camera.sizes[0].tolist()
    return min(math.ceil(math.sqrt(width * height / most_pixels)), width, height)


def _downscaled(camera: Cameras, factor: int) -> Cameras:
    return replace(camera, intrinsics=camera.intrinsics / factor, sizes=camera.sizes // factor)


def _shrunk(pixels: Tensor, weights: Tensor | None, factor: int) -> tuple[Tensor, Tensor | None]:
    """A pixel counts only if all that it is made of do."""
    if factor == 1:
        return pixels, weights
    pixels = torch.tensor(as_rgba(box_filter(Image.fromarray(pixels.cpu().numpy()), factor)))
    if weights is not None:
        weights = 255 * (avg_pool2d(weights[None] / 255, factor)[0] > 0.999).byte()
    return pixels, weights


def _render(scene: SceneBase, camera: Cameras, *, preview: bool) -> Tensor:
    """Straight RGBA [H, W, 4]."""
    if has_sky(scene):
        color = scene.render(camera, preview=preview)[0].cpu()
        return pad(color, (0, 1), value=1)
    return scene.render(camera, background="transparent", preview=preview)[0].cpu()


def _with_detail(picture: Tensor, photo: Tensor, weights: Tensor | None) -> Tensor:
    """The colours [H, W, 3] of `photo` where it shows what the rendered `picture` does.

    Elsewhere it may show what was cut away, or something in front, and the render's colours stay.
    """
    is_alike = picture[..., 3] > _OPAQUE
    if weights is not None:
        is_alike &= weights > 0
    errors = (photo - picture[..., :3]) * is_alike[..., None]
    layers = torch.cat([errors, is_alike[..., None]], dim=2).permute(2, 0, 1)
    sums, counts = avg_pool2d(layers, _BLOCK, ceil_mode=True).split(3)
    biases = sums.abs().mean(dim=0) / (counts[0] + 1e-3)
    biases = interpolate(biases[None, None], is_alike.shape, mode="bilinear")[0, 0]
    return picture[..., :3] + errors * (biases < _MOST_BIAS)[..., None]
