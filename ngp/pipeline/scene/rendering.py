"""Pictures of a field or of its splats: colour, depth and normals."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ngp.errors import InputError
from ngp.fields import RadianceField
from ngp.geometry.bounds import Bounds, camera_rows
from ngp.geometry.cameras import Cameras
from ngp.geometry.inverse_depth import smoothed
from ngp.geometry.points import normals_from_points
from ngp.native.inputs import FieldShape, Rays, Shot
from ngp.ops.checks import check_choice
from ngp.ops.volume.render_frame import render_frame
from ngp.ops.volume.resize import resize
from ngp.ops.volume.trace import trace
from ngp.pipeline.scene.backdrop import Backdrop
from ngp.splats import Splats
from ngp.splats import render as rasterize
from ngp.splats.splats import DC
from ngp.volume import Composited, Sampling

MAX_SIDE = 16384

_BACKGROUNDS = {
    "scene": (1, 1, 1),
    "white": (1, 1, 1),
    "black": (0, 0, 0),
    "transparent": (0, 0, 0),
}
_SURFACE_OPACITY = 0.5  # a ray with less has no depth or normal
_DEPTH_SMOOTHING, _NORMAL_SMOOTHING = (1,), (1, 2, 3)  # in pixels
# A depth or a normal depends on pixels up to so far off. It is even, as rays are staggered by twos.
GEOMETRY_REACH = sum(_NORMAL_SMOOTHING) + 2


class _Quality(NamedTuple):
    step: float  # as a part of the field's own
    sampling: Sampling
    scale: float  # colour is traced at this part of the picture's side, and enlarged


_FULL = _Quality(0.7, Sampling(min_transmittance=0.05, min_alpha=0.01), scale=1.0)
# The colour of a finely marched field needs no shorter steps than its own, though depth does.
_COLOR = _Quality(1.0, Sampling(min_transmittance=0.04, min_alpha=0.012), scale=1.0)
LONG_STEPS = "long_steps"  # in a provenance. A scene that was stored without it keeps its pictures.
_PREVIEW = _Quality(1.1, Sampling(min_transmittance=0.1, min_alpha=0.02), scale=0.56)


@torch.no_grad()
def render(
    field: RadianceField,
    bounds: Bounds,
    cameras: Cameras,
    output: str,
    background: str | Sequence[float],
    preview: bool,
    gains: Tensor | None = None,
    backdrop: Backdrop | None = None,
    long_steps: bool = False,
) -> Tensor:
    """The body of `Scene.render`, which describes the arguments. `gains` [N, 3] scale colours."""
    check_choice("output", output, ("color", "depth", "distance", "normal"))
    width, height = check_cameras(cameras)
    transparent = isinstance(background, str) and background == "transparent"
    is_own = isinstance(background, str) and background == "scene" and output == "color"
    backdrop = backdrop if is_own else None
    behind = _background_color("black" if backdrop else background)
    with_geometry = transparent or output != "color" or gains is not None or bool(backdrop)

    quality = _PREVIEW if preview else _COLOR if long_steps and output == "color" else _FULL
    shape = _shape(field, quality)
    enlarged = output == "color" and quality.scale != 1
    traced = [max(1, round(side * quality.scale)) if enlarged else side for side in (width, height)]

    frames = []
    for index, row in enumerate(
        camera_rows(cameras.resized(*traced) if enlarged else cameras, bounds)
    ):
        shot = Shot(row, traced[1], traced[0], behind, with_geometry, output != "color")
        frame, opacity, distance = render_frame(shape, field.weights(), shot)
        if backdrop:
            light = 1 - opacity
            camera = cameras[index].resized(*traced)
            frame.addcmul_(light[..., None], backdrop.picture(camera, bounds, light > 0))
            opacity = torch.ones_like(opacity)
        if output == "color" and gains is not None:
            _expose(frame, opacity[..., None], behind.to(frame), gains[index].to(frame))
        if output != "color":
            camera, step = cameras[index], shape.volume.step
            distance = _smoothed_distance(output, camera, opacity, distance, bounds, step)
            frame = _geometry(output, camera, opacity, distance, bounds.radius)
        elif transparent:
            frame = torch.cat([frame, opacity[..., None].clamp_max(1)], dim=-1)
        if enlarged:
            frame = resize(frame, height, width)
        if output == "color" and transparent:
            color, alpha = frame[..., :3], frame[..., 3:]
            color.div_(alpha.clamp_min(1e-12)).clamp_max_(1).mul_(alpha > 0)
        frames.append(frame)
    return frames[0][None] if len(frames) == 1 else torch.stack(frames)


@torch.no_grad()
def render_splats(splats: Splats, camera: Cameras, output: str, background: str) -> Tensor:
    """[H, W, C] from one camera, as `render` has it. The splats alone give the picture."""
    check_choice("output", output, ("color", "depth", "normal"))
    check_choice("background", background, tuple(_BACKGROUNDS))
    if output == "color":
        frame = rasterize(splats, camera, background=background.replace("scene", "white"))[0]
        return (frame if background == "transparent" else frame[..., :3]).clamp(0, 1)
    # With its distance for a colour, each splat adds its share to the pixel's mean distance.
    distances = (splats.positions - camera.centers.to(splats.positions)).norm(dim=1).float()
    unit = float(distances.median()) or 1.0
    harmonics = ((distances / unit - 0.5) / DC)[:, None, None].expand(-1, 1, 3)
    frame = rasterize(splats.replace(harmonics=harmonics), camera, background="transparent")[0]
    return _geometry(output, camera, frame[..., 3], frame[..., 0], unit)


@torch.no_grad()
def render_rays(field: RadianceField, origins: Tensor, directions: Tensor) -> Composited:
    """Single rays in the normalised frame, sampled as a depth map's are."""
    return Composited(*trace(_shape(field, _FULL), Rays(origins, directions), field.weights()))


def _shape(field: RadianceField, quality: _Quality) -> FieldShape:
    shape = field.shape(quality.sampling)
    return shape._replace(volume=shape.volume._replace(step=shape.volume.step * quality.step))


def _expose(frame: Tensor, opacity: Tensor, background: Tensor, gains: Tensor) -> None:
    """Scale the scene's part of `frame` in place, and leave the background's."""
    behind = (1 - opacity) * background
    frame.sub_(behind).mul_(gains).clamp_max_(opacity).add_(behind)


def _smoothed_distance(
    output: str, camera: Cameras, opacity: Tensor, distance: Tensor, bounds: Bounds, step: float
) -> Tensor:
    """The mean over staggered rays is finer than a step. Contracted steps grow with distance."""
    hit = opacity >= _SURFACE_OPACITY
    beyond = (distance - float(bounds.normalize(camera.centers).norm())).abs_()
    n_steps = distance / (step * beyond.clamp_min_(1).square_() if bounds.contracted else step)
    widths = _NORMAL_SMOOTHING if output == "normal" else _DEPTH_SMOOTHING
    return (1 / smoothed((1 / distance).where(hit, 0), n_steps, widths)).where(hit, 0)


def _geometry(
    output: str, camera: Cameras, opacity: Tensor, distance: Tensor, radius: float
) -> Tensor:
    hit = opacity >= _SURFACE_OPACITY
    if output == "distance":
        return (distance * radius * hit)[..., None]
    offsets = camera.rays()[1][0].to(distance) * distance[..., None]
    if output == "normal":
        return normals_from_points(offsets, hit)
    # Autocast would round a matrix product to 8 bits.
    depth = (offsets * camera.world_from_camera[0, :3, 2].to(distance)).sum(dim=-1)
    return (depth * radius * hit)[..., None]


def check_cameras(cameras: Cameras) -> tuple[int, int]:
    """The width and height that the cameras of one render share."""
    if not isinstance(cameras, Cameras):
        raise TypeError(f"cameras must be ngp.Cameras, got {type(cameras).__name__}")
    sizes = {(width, height) for width, height in cameras.sizes.tolist()}
    if len(sizes) != 1:
        raise InputError(f"render takes one or more cameras of one size, got {cameras}")
    (size,) = sizes
    if max(size) > MAX_SIDE:
        raise InputError(f"A picture may have up to {MAX_SIDE} pixels a side, got {cameras}")
    return size


def _background_color(background: str | Sequence[float]) -> Tensor:
    if isinstance(background, str):
        check_choice("background", background, tuple(_BACKGROUNDS))
        background = _BACKGROUNDS[background]
    color = torch.as_tensor(background, dtype=torch.float32).detach().contiguous()
    if color.shape != (3,) or not color.isfinite().all():
        raise InputError(f"background must be a name or three numbers, got {background}")
    return color
