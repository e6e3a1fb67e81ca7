"""pytorch3d.vis.plotly_vis: meshes, point clouds and cameras as Plotly figures."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from ngp.compat.pytorch3d.renderer import CamerasBase, TexturesAtlas, TexturesVertex
from ngp.compat.pytorch3d.renderer.poses import camera_to_eye_at_up
from ngp.compat.pytorch3d.structures import Meshes, Pointclouds
from ngp.errors import InputError

__all__ = ["AxisArgs", "Lighting", "get_camera_wireframe", "plot_batch_individually", "plot_scene"]


class AxisArgs(NamedTuple):
    showgrid: bool = False
    zeroline: bool = False
    showline: bool = False
    ticks: str = ""
    showticklabels: bool = False
    backgroundcolor: str = "#fff"
    showaxeslabels: bool = False


class Lighting(NamedTuple):
    ambient: float = 0.8
    diffuse: float = 1.0
    fresnel: float = 0.0
    specular: float = 0.0
    roughness: float = 0.5
    facenormalsepsilon: float = 1e-6
    vertexnormalsepsilon: float = 1e-12


def get_camera_wireframe(scale: float = 0.3) -> Tensor:
    """[15, 3], one line that draws a camera in its own axes: frustum, top mark and viewing axis."""
    corners = [[x, y, 2] for y in (0.75, -0.75) for x in (-1, 1)]
    points = torch.tensor([*corners, [0, 0.75, 2], [0, 1, 2], [0, 0, 0], [0, 0, 3]])
    return scale * points[[0, 4, 5, 4, 1, 3, 2, 0, 6, 1, 3, 6, 2, 6, 7]]


@torch.no_grad()
def plot_scene(
    plots: Mapping[str, Mapping[str, Any]],
    *,
    viewpoint_cameras: CamerasBase | None = None,
    ncols: int = 1,
    camera_scale: float = 0.3,
    pointcloud_max_points: int = 20000,
    pointcloud_marker_size: int = 1,
    **kwargs: Any,
) -> Any:
    """A subplot for each of `plots`, which names what is in it.

    `kwargs` may have `axis_args`, `lighting`, and Plotly's `xaxis`, `yaxis` and `zaxis`.
    """
    from plotly.subplots import make_subplots

    if viewpoint_cameras is not None and len(viewpoint_cameras) not in (1, len(plots)):
        raise InputError(f"viewpoint_cameras must be 1 or {len(plots)}, one for each subplot")
    n_rows = math.ceil(len(plots) / ncols)
    figure = make_subplots(
        n_rows, ncols, specs=[[{"type": "scene"}] * ncols] * n_rows, subplot_titles=list(plots)
    )
    for k, things in enumerate(plots.values()):
        cell, drawn = {"row": k // ncols + 1, "col": k % ncols + 1}, []
        for name, thing in things.items():
            if isinstance(thing, Meshes):
                points, trace = _mesh(thing, kwargs.get("lighting", Lighting()))
            elif isinstance(thing, Pointclouds):
                points, trace = _cloud(thing, pointcloud_max_points, pointcloud_marker_size)
            elif isinstance(thing, CamerasBase):
                points, trace = _cameras(thing, camera_scale)
            else:
                found = type(thing).__name__
                raise InputError(f"{name} must be Meshes, Pointclouds or cameras, got {found}")
            axes = dict(zip("xyz", points.numpy(force=True).T, strict=True))
            figure.add_trace({"name": name, **axes, **trace}, **cell)
            drawn.append(points[points.isfinite().all(1)].cpu())
        seen_by = (
            None if viewpoint_cameras is None else viewpoint_cameras[k % len(viewpoint_cameras)]
        )
        figure.update_scenes(_layout(torch.cat(drawn), seen_by, kwargs), **cell)
    return figure


def plot_batch_individually(
    batched_structs: Any,
    *,
    viewpoint_cameras: CamerasBase | None = None,
    ncols: int = 1,
    extend_struct: bool = True,
    subplot_titles: Sequence[str] | None = None,
    **kwargs: Any,
) -> Any:
    """A subplot for each item of one or more batches. `extend_struct` repeats a batch of one."""
    batches = batched_structs if isinstance(batched_structs, list) else [batched_structs]
    n = max(map(len, batches), default=0)
    if not n or any(len(batch) not in (1, n) for batch in batches):
        raise InputError(f"the batches must have one size, or 1, got {list(map(len, batches))}")
    titles = subplot_titles or [f"subplot {k + 1}" for k in range(n)]
    if len(titles) != n:
        raise InputError(f"subplot_titles must be {n}, one for each item, got {len(titles)}")
    plots = {
        title: {
            f"trace{k + 1}-{number + 1}": batch[k % len(batch)]
            for number, batch in enumerate(batches)
            if extend_struct or k < len(batch)
        }
        for k, title in enumerate(titles)
    }
    return plot_scene(plots, viewpoint_cameras=viewpoint_cameras, ncols=ncols, **kwargs)


def _mesh(meshes: Meshes, lighting: Lighting) -> tuple[Tensor, dict[str, Any]]:
    corners = dict(zip("ijk", meshes.faces_packed().numpy(force=True).T, strict=True))
    trace = {"type": "mesh3d", "lighting": lighting._asdict(), **corners}
    if isinstance(meshes.textures, TexturesVertex):
        trace["vertexcolor"] = _colors(meshes.textures.verts_features_packed())
    elif isinstance(meshes.textures, TexturesAtlas):
        trace["facecolor"] = _colors(meshes.textures.atlas_packed().mean((1, 2)))
    return meshes.verts_packed(), trace


def _cloud(clouds: Pointclouds, n_points: int, size: int) -> tuple[Tensor, dict[str, Any]]:
    clouds = clouds.subsample(n_points)
    marker = {"size": size, "color": _colors(clouds.features_packed())}
    return clouds.points_packed(), {"type": "scatter3d", "mode": "markers", "marker": marker}


def _cameras(cameras: CamerasBase, scale: float) -> tuple[Tensor, dict[str, Any]]:
    wire = get_camera_wireframe(scale).to(cameras.device)[None]
    wires = cameras.get_world_to_view_transform().inverse().transform_points(wire)
    # Plotly lifts the pen at NaN.
    return pad(wires, (0, 0, 0, 1), value=math.nan).flatten(0, 1), {
        "type": "scatter3d",
        "mode": "lines",
    }


def _colors(features: Tensor | None) -> list[str] | None:
    if features is None or features.shape[1] not in (3, 4):
        return None
    rgb = (255 * features[:, :3].clamp(0, 1)).round().int().tolist()
    return [f"rgb({r}, {g}, {b})" for r, g, b in rgb]


def _layout(
    points: Tensor, cameras: CamerasBase | None, kwargs: Mapping[str, Any]
) -> dict[str, Any]:
    """A cube around the points, seen along the z axis with y up, or as `cameras` see it."""
    low, high = points.aminmax(dim=0) if len(points) else torch.zeros(2, 3)
    center, side = (low + high) / 2, 2 * float((high - low).max()) or 1.0
    layout: dict[str, Any] = {"aspectmode": "cube"}
    for name, middle in zip(("xaxis", "yaxis", "zaxis"), center.tolist(), strict=True):
        shared = kwargs.get("axis_args", AxisArgs())._asdict()
        layout[name] = (
            shared | {"range": [middle - side / 2, middle + side / 2]} | kwargs.get(name, {})
        )
    view = {"eye": torch.tensor([0, 0, 2]), "up": torch.tensor([0, 1, 0])}
    if cameras is not None:
        eye, at, up = (
            x[0].cpu() for x in camera_to_eye_at_up(cameras.get_world_to_view_transform())
        )
        # Plotly counts from the cube's centre, in units of its side.
        eye, forward = (eye - center) / side, normalize(at - eye, dim=0)
        view = {"eye": eye, "center": eye + forward * eye.norm().clamp_min(0.1), "up": up}
    layout["camera"] = {key: dict(zip("xyz", x.tolist(), strict=True)) for key, x in view.items()}
    return layout
