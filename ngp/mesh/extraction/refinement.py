"""Fits a mesh's texture and vertices to pictures, through the rasterizer. Lengths are in cells."""

import torch
from torch import Tensor

from ngp.mesh.extraction.baking import Target
from ngp.mesh.materials import Material, Texture
from ngp.mesh.mesh import Mesh
from ngp.mesh.renderer.rendering import render
from ngp.mesh.topology import Topology, take
from ngp.nn.adam import SparseAdam

# The first and the last learning rate.
_MOVE_RATES = 0.12, 0.012
_TEXEL_RATES = 0.03, 0.006


class Refiner:
    """Takes one step of Adam for each picture, on what that picture shows.

    A vertex moves half by its own offset and half by its neighbours', which keeps it from spiking.

    Args:
        image: The texture, which is fitted in place.
        stiffness: How far each step draws an offset to its neighbours', from 0 to 1.
    """

    def __init__(self, mesh: Mesh, image: Tensor, stiffness: float = 0.0) -> None:
        self._start, self._stiffness = mesh, stiffness
        self._image = image.requires_grad_()
        self._offsets = torch.zeros_like(mesh.vertices, requires_grad=True)
        # The loss is a sum over pixels. Each eps is a gradient that is too small to trust.
        self._optimizer = SparseAdam(
            [
                {"params": [self._offsets], "eps": 1e-3, "betas": (0.5, 0.99)},
                {"params": [self._image], "eps": 0.03, "betas": (0.0, 0.99)},
            ]
        )
        edges = Topology.of(mesh.faces, len(mesh.vertices)).edges
        self._ends, self._other_ends = edges.flatten(), edges.flip(1).flatten()
        self._degrees = torch.bincount(self._ends, minlength=len(mesh.vertices)).clamp_min(1)

    @torch.enable_grad()
    def step(self, target: Target, progress: float) -> None:
        """`progress` runs from 0 to 1 over all steps."""
        layers, usable = target.on(self._image.device)
        picture = render(
            self._mesh(self._image), target.camera, background="black", antialias=True
        )[0]
        errors = (picture.detach() - layers).mul_(usable[..., None])
        # The slopes of the mean of two squared errors: over black, and over white. Where nothing
        # should be, the mesh counts as grey, so that it must move and cannot fade.
        over_black = torch.where(layers[..., 3:] > 0, errors[..., :3], errors[..., 3:] / 2)
        over_white = over_black - errors[..., 3:]
        slopes = torch.cat([over_black + over_white, -over_white.sum(-1, keepdim=True)], dim=-1) / 2
        picture.backward(slopes)
        for group, (first, last) in zip(
            self._optimizer.param_groups, (_MOVE_RATES, _TEXEL_RATES), strict=True
        ):
            group["lr"] = first * (last / first) ** progress
        self._optimizer.step()
        self._optimizer.zero_grad()
        if self._stiffness:
            with torch.no_grad():
                self._offsets.lerp_(self._neighbours_offsets(), self._stiffness)

    @torch.no_grad()
    def result(self) -> Mesh:
        return self._mesh(self._image.clamp(0, 1))

    def _mesh(self, image: Tensor) -> Mesh:
        offsets = (self._offsets + self._neighbours_offsets()) / 2
        return self._start.replace(
            vertices=self._start.vertices + offsets,
            materials=[Material(texture=Texture(image), specular=0.0)],
        )

    def _neighbours_offsets(self) -> Tensor:
        theirs = take(self._offsets, self._other_ends)
        sums = torch.zeros_like(self._offsets).index_add(0, self._ends, theirs)
        return sums / self._degrees[:, None]
