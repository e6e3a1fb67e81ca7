"""A trained scene: its pictures, and its mesh."""

import os
from dataclasses import replace
from typing import Self

from ngp.geometry import Box
from ngp.io.datasets.dataset import Dataset
from ngp.mesh import Mesh
from ngp.pipeline.scene.base import SceneBase
from ngp.pipeline.scene.editing import edited
from ngp.pipeline.scene.meshing.extraction import Options, extract
from ngp.pipeline.scene.meshing.training_photos import TrainingPhotos
from ngp.pipeline.scene.provenance import ONLY_SUBJECT, is_from_cut_outs
from ngp.pipeline.scene.subject.cells import restricted, subject_cells
from ngp.pipeline.scene.subject.segmentation import check_circles, segment
from ngp.pipeline.scene.subject.stance import base_provenance, is_subject


class Scene(SceneBase):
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

    Internal: `backdrop`, `upright_cameras`.
    """

    def subject(self) -> Self:
        """Only the thing that the photos circle, without what it stands on or in front of.

        The new scene shares this one's weights, and has no sky or backdrop. An object that was
        trained from cut-out photos is its own subject. `occupies` tells which points are the
        subject's, and its mesh is one closed piece with a flat base.

        Raises:
            InputError: The photos circle nothing, or there is no surface where they look.
        """
        if is_subject(self):
            return self
        if is_from_cut_outs(self):
            return replace(self, provenance=self.provenance | base_provenance(self, None))
        check_circles(self.upright_cameras)
        found = segment(self)
        field = restricted(self.field, subject_cells(found, self.field.occupancy))
        provenance = self.provenance | {ONLY_SUBJECT: True} | base_provenance(self, found.base)
        return replace(self, field=field, backdrop=None, provenance=provenance)

    def cropped(self, box: Box) -> Self:
        """Only what is inside `box`, to within a cell of the occupancy grid.

        The new scene shares this one's weights, and has no sky or backdrop.
        """
        return edited(self, crop=box)

    def erased(self, *boxes: Box) -> Self:
        """The same without what is inside `boxes`, such as floaters."""
        return edited(self, erased=boxes)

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
            resolution: Voxels along that box's longest edge. By default up to 1024.
            texture_size: The texture's side. By default up to 3072.
            refine_steps: How many pictures vertices and texture are fitted to. By default 150 if
                they are cut out, and otherwise none.
            dataset: Where the training photos are, if they have moved. Without photos, the field's
                own renders serve.
            progress: Report progress on stderr.

        Raises:
            InputError: There is no surface. The message gives the field's range of densities.
        """
        options = Options(faces, crop, resolution, texture_size, refine_steps)
        return extract(self, options, TrainingPhotos(self, dataset), progress).mesh
