"""A trained scene: a field, where it stands in the dataset's frame, and how to look at it."""

import os
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import torch
from torch import Tensor

from ngp.fields import RadianceField
from ngp.geometry import Bounds, Box, Cameras
from ngp.geometry.upright import rolled, up_direction
from ngp.io.datasets.dataset import Dataset
from ngp.mesh import Mesh
from ngp.pipeline.scene.rendering import check_cameras, render
from ngp.pipeline.training.exposure import gains_at

__all__ = ["Scene"]


@dataclass(eq=False)
class Scene:
    """What `ngp.train` makes and `ngp.load` reads.

    Attributes:
        field: The radiance field, in the normalised frame of `bounds`.
        bounds: Where the subject is, in the dataset's frame.
        cameras: Those of the training photos, with their refined poses if training moved them.
        step: Optimizer steps taken.
        seconds: Time spent training.
        provenance: Plain JSON values that say how the scene was made.
        gains: [N, 3], each training photo's exposure and white balance as factors on the field's
            colours, or None. A render takes after the photos near it.

    Internal: `upright_cameras`.
    """

    field: RadianceField
    bounds: Bounds
    cameras: Cameras
    _: KW_ONLY
    step: int = 0
    seconds: float = 0.0
    provenance: dict[str, Any] = field(default_factory=dict)
    gains: Tensor | None = None

    @property
    def device(self) -> torch.device:
        """Where the field is, and so where its pictures and meshes are made."""
        return self.field.grid.table.device

    @property
    def upright_cameras(self) -> Cameras:
        """`cameras`, rolled so that photos which are stored sideways would be upright."""
        return rolled(self.cameras, self.provenance.get("quarter_turns", 0))

    @property
    def up(self) -> Tensor:
        """The unit vector [3] that points up, in the dataset's frame."""
        return up_direction(self.upright_cameras)

    def render(
        self,
        cameras: Cameras,
        *,
        output: str = "color",
        background: str | Sequence[float] = "white",
        preview: bool = False,
    ) -> Tensor:
        """Pictures [N, H, W, C] float32 from `cameras` of one size, in the dataset's frame.

        They are on the field's device, and have no gradients. For those, call `field` on rays.

        Args:
            output: "color" for sRGB in [0, 1]; "depth" (C = 1) for the distance along the viewing
                axis, or "distance" for that along the ray, in the dataset's units; or "normal" for
                unit vectors in the dataset's frame. All but colour are 0 where there is no surface.
            background: "white", "black", three numbers, or "transparent" for straight RGBA.
            preview: Give up some quality for speed.
        """
        check_cameras(cameras)
        gains = (
            None if self.gains is None else gains_at(cameras, self.cameras, self.gains, self.bounds)
        )
        return render(self.field, self.bounds, cameras, output, background, preview, gains)

    def extract_mesh(
        self,
        faces: int | None = None,
        *,
        crop: Box | None = None,
        resolution: int | None = None,
        texture_size: int | None = None,
        refine_steps: int | None = None,
        dataset: Dataset | str | os.PathLike[str] | None = None,
        progress: bool = True,
    ) -> Mesh:
        """The surface as a textured mesh, in the dataset's frame and on the field's device.

        `ngp.mesh.render(mesh, cameras)` draws it where `render` draws the field. What is left open
        follows from how much detail the photos hold.

        Args:
            faces: The most triangles. By default up to 200,000.
            crop: The part to take. By default a whole object, or the subject of an unbounded scene.
            resolution: Lattice cells along that box's longest edge. By default up to 512.
            texture_size: The texture's side. By default up to 3072.
            refine_steps: How many pictures vertices and texture are fitted to. By default 150.
            dataset: Where the training photos are, if they have moved. Without photos, the field's
                own renders serve.
            progress: Report progress on stderr.

        Raises:
            InputError: There is no surface. The message gives the field's range of densities.
        """
        # These build on Scene.
        from ngp.pipeline.meshing.extraction import Options, extract
        from ngp.pipeline.meshing.training_photos import TrainingPhotos

        options = Options(faces, crop, resolution, texture_size, refine_steps)
        return extract(self, options, TrainingPhotos(self, dataset), progress).mesh
