"""The pictures that the page shows."""

from dataclasses import replace
from functools import lru_cache
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from ngp.geometry import Box, Cameras
from ngp.io.images.codec import quantize
from ngp.io.splats.page import StagedSplats
from ngp.mesh import Mesh, render
from ngp.pipeline.scene.pictures import Background, depth_picture, normal_picture
from ngp.pipeline.scene.rendering import GEOMETRY_REACH
from ngp.pipeline.scene.scene import Scene
from ngp.viewer.cropping import FieldCrop, crop_mesh

Output = Literal["color", "depth", "normal", "mesh", "splats"]


class Painter:
    """Draws a scene or its mesh, according to attributes that the panels set.

    Splats are drawn by each tab. The `eraser` is a box that is about to join the `erased`.
    """

    def __init__(self, scene: Scene) -> None:
        self.scene = scene
        self.output: Output = "color"
        self.background: Background = "scene"
        self.crop: Box | None = None
        self.erased: tuple[Box, ...] = ()
        self.eraser: Box | None = None
        self.mesh: Mesh | None = None
        self.splats: StagedSplats | None = None
        self._field_crop, self._crop_mesh = FieldCrop(scene), lru_cache(maxsize=1)(crop_mesh)

    @property
    def settings(self) -> object:
        """A value that changes whenever an attribute does."""
        return self.output, self.background, self.crop, self.hidden, self.mesh

    @property
    def hidden(self) -> tuple[Box, ...]:
        return (*self.erased, self.eraser) if self.eraser else self.erased

    def distance(self, camera: Cameras) -> float:
        """To what a `camera` of one pixel sees of the field, or 0 if that is nothing."""
        with self._field_crop.applied(self.crop, self.hidden):
            return float(self.scene.render(camera, output="distance"))

    def paint(self, camera: Cameras, *, preview: bool) -> NDArray[np.uint8]:
        """The picture [H, W, 3] from one camera in the dataset's frame."""
        if self.output == "mesh" and self.mesh is not None:
            mesh = self.mesh if self.crop is None else self._crop_mesh(self.mesh, self.crop)
            color = "black" if self.background == "black" else "white"
            picture = render(mesh, camera, background=color, antialias=not preview)
            return quantize(picture[0, ..., :3].cpu())
        with self._field_crop.applied(self.crop, self.hidden):
            return quantize(self._field_picture(camera, preview))

    def _field_picture(self, camera: Cameras, preview: bool) -> Tensor:
        # Geometry needs the rows beside it, or strips show seams.
        height, margin = int(camera.sizes[0, 1]), 0 if self.output == "color" else GEOMETRY_REACH
        camera = rows_of(camera, -margin, height + margin)
        scene = replace(self.scene, backdrop=None) if self.crop else self.scene
        frame = scene.render(
            camera, output=self.output, background=self.background, preview=preview
        )[0, margin : margin + height].cpu()
        if self.output == "depth":
            return depth_picture(frame, *self._depth_range(camera), self.background)
        return normal_picture(frame, self.background) if self.output == "normal" else frame

    def _depth_range(self, camera: Cameras) -> tuple[float, float]:
        """From the camera's place alone, so that colours hold still between pictures."""
        bounds = self.scene.bounds
        distance = float(bounds.normalize(camera.centers).norm())
        near, far = max(distance - 0.8, distance / 3, 0.05), distance + 0.8
        return near * bounds.radius, far * bounds.radius * (2 if bounds.contracted else 1)


def rows_of(camera: Cameras, start: int, stop: int) -> Cameras:
    """The camera that sees these rows of one `camera`'s picture. They may lie outside it."""
    intrinsics = camera.intrinsics - camera.intrinsics.new_tensor([0, 0, 0, start])
    size = camera.sizes.new_tensor([int(camera.sizes[0, 0]), stop - start])
    return replace(camera, intrinsics=intrinsics, sizes=size)
