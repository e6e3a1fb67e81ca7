"""What kind of capture some photos are, and so how training starts.

| Kind | Its cube | Behind it |
| --- | --- | --- |
| "object", which is cut out | Around the visual hull | Nothing |
| "backdrop", an object before one | Around stereo's points | The backdrop |
| "subject", in its surroundings | Where the cameras look | Contracted space, and any sky |
| "walk", or a room | Around the cameras | The same |
"""

import math
from dataclasses import asdict, dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

from ngp.geometry import Bounds, Cameras
from ngp.geometry.bounds import find_focus, find_strays, normalized_cameras
from ngp.geometry.floor import Plane
from ngp.geometry.upright import set_upright, up_direction
from ngp.maths.density import nearness
from ngp.native.training import BACKDROP, EITHER, SURFACE
from ngp.pipeline.distributed.photo_share import PhotoShare
from ngp.pipeline.scene.backdrop import BackdropConfig, camera_codes
from ngp.pipeline.scene.provenance import quarter_turns
from ngp.pipeline.stereo.background import Background, find_background
from ngp.pipeline.stereo.depth_range import clearances, depth_range, floor_of
from ngp.pipeline.stereo.patch_match import STRIDE, DepthMaps, match_views
from ngp.pipeline.stereo.thumbnails import Thumbnails, make_thumbnails
from ngp.pipeline.training.framing import Framing, frame_scene, n_pixels_across
from ngp.pipeline.training.free_space import free_space

# Stereo takes about a fiftieth of a budget. More pixels find thinner things.
_STEREO_PIXELS, _STEREO_POWER, _FEWEST_PIXELS, _MOST_PIXELS = 2.5e6, 0.7, 1e6, 8e6
_FEWEST_MATCHED = 0.02  # of the windows. With fewer, the poses or the photos are too poor for it.
_SUBJECT_SHARE = 0.15  # With fewer of the matches where the cameras look, there is no subject.
_STRAY_POINTS, _OBJECT_MARGIN, _WALK_MARGIN = 0.003, 1.12, 1.1
_NEAR = 0.3  # No ray has a sample closer to its camera, unless there are close-ups.
_USUAL_CLEARANCE, _USUAL_DISTANCE = 0.8, 1.5  # of a subject, for when there is no stereo
_BLANK_CONTRAST = 5  # grey levels
_SKY_RESOLUTION, _MOST_BACKDROP_RESOLUTION = 512, 1024


@dataclass(frozen=True)
class Capture:
    """How training starts.

    Attributes:
        framing: The bounds, and the cells that stay or start empty.
        detail: How many pixels a side of the cube covers, at the distance of what the photos show.
        near: No sample is closer to its camera.
        priors: "maps" [V, h, w, 4] of the struct StereoWindow, and each photo's, in "views".
        backdrop: If there is one, or a sky.
    """

    kind: str
    framing: Framing
    detail: float
    near: float = 0.0
    priors: dict[str, Tensor] | None = None
    backdrop: BackdropConfig | None = None

    def state_dict(self) -> dict[str, Any]:
        """What a field's state and the bounds do not tell."""
        backdrop = self.backdrop and asdict(self.backdrop)
        return {
            "kind": self.kind,
            "detail": self.detail,
            "priors": self.priors,
            "backdrop": backdrop,
        }

    @classmethod
    def from_state(cls, state: dict[str, Any], cameras: Cameras) -> "Capture":
        """From a trainer's state. Format 1 has only the bounds, and goes on without stereo."""
        bounds = Bounds(**state["bounds"])
        if stored := state.get("capture"):
            backdrop = stored["backdrop"] and BackdropConfig(**stored["backdrop"])
            return cls(framing=Framing(bounds), **stored | {"backdrop": backdrop})
        if bounds.contracted:
            return _without_stereo(cameras, bounds, None)
        return cls("object", Framing(bounds), n_pixels_across(cameras, bounds))


def examine(
    photos: PhotoShare,
    covered: list[Tensor],
    points: Tensor | None,
    rough_poses: bool,
    budget: float,
    device: torch.device,
) -> Capture:
    """All ranks get the same. `covered`, `points` and `rough_poses` are those of `frame_scene`."""
    framing, cameras = frame_scene(photos, covered, rough_poses, points), photos.all_cameras
    if not framing.bounds.contracted:
        return photos.ranks.broadcast(
            lambda: Capture("object", framing, n_pixels_across(cameras, framing.bounds))
        )
    n_pixels = min(max(_STEREO_PIXELS * budget**_STEREO_POWER, _FEWEST_PIXELS), _MOST_PIXELS)
    thumbnails = make_thumbnails(photos, framing.bounds, n_pixels)
    turns = quarter_turns(photos.all_gather(list(photos.files))) if photos.files else 0
    up = up_direction(set_upright(cameras, turns))

    def unbounded() -> Capture:
        maps = thumbnails and match_views(
            thumbnails.cameras, thumbnails.colors[:, 1], thumbnails.usable, device
        )
        if thumbnails and maps and maps.confirmed.sum() >= _FEWEST_MATCHED * maps.costs.numel():
            return _from_stereo(cameras, framing.bounds, thumbnails, maps, up.detach())
        return _without_stereo(cameras, framing.bounds, points)

    with torch.no_grad():
        return photos.ranks.broadcast(unbounded)


def _without_stereo(cameras: Cameras, bounds: Bounds, points: Tensor | None) -> Capture:
    points = (
        torch.empty(0, 3)
        if points is None
        else bounds.normalize(points[:: len(points) // 8192 + 1])
    )
    clear = torch.full((len(cameras),), _USUAL_CLEARANCE, dtype=torch.float32)
    unseen, _ = free_space(normalized_cameras(cameras, bounds), clear, _NEAR, points.float())
    # One cell stands for every photo, and expects nothing before the subject.
    maps = torch.stack(
        [*nearness(torch.tensor([1 / _USUAL_DISTANCE, 0])), *torch.tensor([0.9, SURFACE])]
    )
    priors = {
        "maps": maps.half().view(1, 1, 1, 4),
        "views": torch.zeros(len(cameras), dtype=torch.int64),
    }
    return Capture(
        "subject", Framing(bounds, unseen), n_pixels_across(cameras, bounds), _NEAR, priors
    )


def _from_stereo(
    cameras: Cameras, frame: Bounds, thumbnails: Thumbnails, maps: DepthMaps, up: Tensor
) -> Capture:
    """Stereo has worked in `frame`, which is the cube of a subject."""
    is_opaque = int(thumbnails.usable.sum()) > 0.5 * thumbnails.usable.numel()
    background = find_background(thumbnails, maps, up) if is_opaque else None
    maps = background.depth_maps if background else maps
    points, distances = maps.points[maps.confirmed], maps.distances[maps.confirmed]
    stride = len(points) // 20_000 + 1
    points, distances = points[::stride], distances[::stride]

    # The cube, first within `frame`.
    if background and background.fixed_to != "world":
        ends = points.quantile(points.new_tensor([_STRAY_POINTS, 1 - _STRAY_POINTS]), dim=0)
        kind, cube = (
            "backdrop",
            Bounds(ends.mean(dim=0), _OBJECT_MARGIN * ends.diff(dim=0).max() / 2),
        )
    elif not _has_subject(maps.level.cameras, points):
        eyes = maps.level.cameras.centers
        low, high = eyes[~find_strays(eyes)].aminmax(dim=0)
        radius = max(_WALK_MARGIN * float((high - low).max()) / 2, float(distances.quantile(0.1)))
        kind, cube = "walk", Bounds((low + high) / 2, radius, contracted=True)
    else:
        kind, cube = "subject", Bounds([0.0] * 3, 1.0, contracted=True)
    radius = cube.radius * frame.radius
    bounds = Bounds(frame.denormalize(cube.center), radius, contracted=cube.contracted)

    usual = float(distances.quantile(0.25)) / cube.radius
    detail = 2 * float(cameras.intrinsics[:, :2].mean(dim=1).median()) / usual
    clear = clearances(maps, normalized_cameras(cameras, frame)) / cube.radius
    floor = floor_of(maps, up)
    priors = _prior_maps(thumbnails, maps, background, floor, cube.radius, clear)
    backdrop = background and _backdrop_config(background.fixed_to, cameras, bounds, up)
    if not cube.contracted:
        return Capture(kind, Framing(bounds), detail, 0.0, priors, backdrop)
    near = min(_NEAR, 0.5 * float(clear.min()))
    views = normalized_cameras(cameras, bounds)
    # A walk passes close by blank walls, which have no matches.
    circling = kind == "subject"
    cells = free_space(views, clear, near, cube.normalize(points).float(), circling, floor)
    return Capture(kind, Framing(bounds, *cells), detail, near, priors, backdrop)


def _has_subject(cameras: Cameras, points: Tensor) -> bool:
    """Whether most `cameras` have the origin in view, and some of the `points` lie around it."""
    pixels, depths = cameras.project(points.new_zeros(1, 3))
    in_view = ((pixels[:, 0] > 0) & (pixels[:, 0] < cameras.sizes)).all(dim=1) & (depths[:, 0] > 0)
    n_inside = int((points.abs().amax(dim=1) < 1).sum())
    return 2 * int(in_view.sum()) > len(cameras) and n_inside >= _SUBJECT_SHARE * len(points)


def _prior_maps(
    thumbnails: Thumbnails,
    maps: DepthMaps,
    background: Background | None,
    floor: Plane | None,
    radius: float,
    clear: Tensor,
) -> dict[str, Tensor]:
    """`radius` is the cube's in the frame of `maps`, and `clear` [N] are in such radii."""
    greys = thumbnails.colors[:, 1].float()
    variances = avg_pool2d(greys.square(), STRIDE) - avg_pool2d(greys, STRIDE).square()
    highest, lowest, weights = depth_range(maps, variances < _BLANK_CONTRAST**2, floor)
    labels = torch.full_like(weights, SURFACE)
    usable = avg_pool2d(thumbnails.usable.float(), STRIDE) == 1
    if background:
        labels[background.maybe & usable], labels[background.surely & usable] = EITHER, BACKDROP
        weights = weights * (maps.confirmed | ~background.maybe)
    layers = torch.stack(
        [nearness(radius * highest), nearness(radius * lowest), weights, labels], 1
    )
    layers = thumbnails.through_lenses(layers).permute(0, 2, 3, 1)
    # The photos that stereo left out share a last map, which only keeps their lenses clear.
    views = torch.full((len(clear),), len(layers))
    closest = clear.min()
    ends = nearness(torch.stack([1 / closest, 0 * closest]))
    open_ = torch.cat([ends, ends.new_tensor([0.3, EITHER])])
    views[thumbnails.indices] = torch.arange(len(layers))
    return {"maps": torch.cat([layers, open_.expand_as(layers[:1])]).half(), "views": views}


def _backdrop_config(fixed_to: str, cameras: Cameras, bounds: Bounds, up: Tensor) -> BackdropConfig:
    cameras = normalized_cameras(cameras, bounds)
    poses, is_sky = cameras.world_from_camera[:, :3], fixed_to == "world"
    focus = torch.zeros_like(up) if is_sky else find_focus(cameras)[0]
    codes = camera_codes(poses, focus, up)
    spreads = codes.std(dim=0) + 0.02
    spreads[:3] = spreads[:3].max()
    half_angle = math.atan(float((cameras.sizes / cameras.intrinsics[:, :2]).max()) / 2)
    side = min(int(cameras.sizes.max()), _MOST_BACKDROP_RESOLUTION)
    return BackdropConfig(
        fixed_to,
        focus.tolist(),
        up.tolist(),
        scale=0.45 if is_sky else 0.36 / math.tan(half_angle / 2),
        resolution=_SKY_RESOLUTION if is_sky else round(1.2 * side),
        code_means=codes.mean(dim=0).tolist(),
        code_spreads=spreads.tolist(),
    )
