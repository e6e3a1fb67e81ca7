"""A scene's mesh in a file, with a picture to judge it by."""

import os
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from ngp.errors import InputError
from ngp.geometry import Box, Cameras
from ngp.io.datasets.dataset import Dataset
from ngp.io.datasets.photos import Photos
from ngp.io.files.atomic import all_or_none, check_writable
from ngp.io.files.outputs import claim_file, first_free, may_write_side_file, write_side_file
from ngp.io.images.codec import encode_png
from ngp.io.meshes.mesh_file import as_stored, check_mesh_name, write_mesh
from ngp.mesh import DirectionalLight, Material, Mesh, render
from ngp.pipeline.run.inputs import scene_inputs
from ngp.pipeline.run.results import forget_file_scores
from ngp.pipeline.scene.meshing.extraction import Options, extract
from ngp.pipeline.scene.meshing.training_photos import TrainingPhotos
from ngp.pipeline.scene.pictures import photo_picture, shrunk, thumbnail_camera
from ngp.pipeline.scene.provenance import has_refined_poses
from ngp.pipeline.scene.scene import Scene
from ngp.pipeline.scene.subject.stance import placed, standing_up

_PICTURE_SIDE = 800
_PICTURE_ROLE = "comparison"
_Y_UP = (".glb", ".usdz")
_UNITS_PER_METRE = {".stl": 1000.0}  # as slicers take it
_LOWEST, _HIGHEST = 1e-6, 1e6  # metres
_TO_LIGHT = (-0.5, -0.5, -0.7)  # in the camera's frame: from above and to the left


@dataclass(frozen=True, kw_only=True)
class Export:
    """What `ngp.export` wrote.

    Attributes:
        mesh: As from `Scene.extract_mesh`, but in the file's frame and units if it has a height.
        path: The mesh file.
        side_paths: An OBJ's texture and MTL file.
        picture_path: A PNG file of a photo, the field's render, the file's, and its bare surface.
        n_unseen_texels: How many texels no picture shows. They have the field's colour there.

    Internal: the constructor.
    """

    mesh: Mesh
    path: Path
    side_paths: tuple[Path, ...] = ()
    picture_path: Path
    n_unseen_texels: int

    def __str__(self) -> str:
        texture = self.mesh.materials[0].texture
        assert texture is not None
        colors = "with vertex colours " if check_mesh_name(self.path) == ".ply" else ""
        return (
            f"Wrote {self.path}: {len(self.mesh.faces):,} faces, {colors}from a texture of "
            f"{len(texture.image)} pixels a side with {self.n_unseen_texels:,} texels that no view "
            f"shows\nWrote {', '.join(map(str, (*self.side_paths, self.picture_path)))}"
        )


def export(
    scene: Scene,
    out: str | os.PathLike[str],
    faces: int | None = None,
    *,
    height: float | None = None,
    crop: Box | None = None,
    resolution: int | None = None,
    texture_size: int | None = None,
    refine_steps: int | None = None,
    dataset: Dataset | str | os.PathLike[str] | None = None,
    progress: bool = True,
) -> Export:
    """Write the scene's mesh to `out`, a GLB, OBJ, PLY, STL or USDZ, with a NAME_compare.png.

    If that name is another file's, the picture becomes NAME_compare-2.png. `out` must not be one of
    the scene's inputs.

    Args:
        height: In metres. With it the mesh leaves the dataset's frame, and stands upright on the
            origin: with y up in a GLB or USDZ and z up in the others, and in millimetres in an STL.

    The other arguments are those of `Scene.extract_mesh`.
    """
    options = Options(faces, crop, resolution, texture_size, refine_steps)
    path = Path(out).expanduser()
    suffix = check_mesh_name(path)
    if height is not None and not _LOWEST <= height <= _HIGHEST:
        raise InputError(f"height must be from {_LOWEST:g} to {_HIGHEST:g} metres, got {height}")
    with claim_file(path, scene_inputs(scene, path, dataset)):
        check_writable(_picture_path(path))
        photos = TrainingPhotos(scene, dataset)
        mesh, n_unseen, base_normal = extract(scene, options, photos, progress)
        comparison = _comparison(scene, as_stored(path, mesh), *_example(scene, photos))
        up = standing_up(scene, base_normal)
        if height is not None:
            mesh = placed(mesh, up, height * _UNITS_PER_METRE.get(suffix, 1), suffix in _Y_UP)
        stored = mesh.replace(normals=mesh.vertex_normals()) if suffix == ".glb" else mesh
        with all_or_none() as written:
            if height is None:
                write_mesh(path, stored, cameras=scene.upright_cameras, up=up, unlit=True)
            else:
                write_mesh(path, stored, unlit=True)
            sides = tuple(path.with_name(file.target.name) for file in written[:-1])
            picture = _picture_path(path)
            write_side_file(picture, encode_png(comparison), _PICTURE_ROLE)
    forget_file_scores(path.parent, path)
    return Export(
        mesh=mesh, path=path, side_paths=sides, picture_path=picture, n_unseen_texels=n_unseen
    )


def _picture_path(mesh: Path) -> Path:
    def is_free(stem: str) -> bool:
        return may_write_side_file(mesh.with_name(f"{stem}.png"), _PICTURE_ROLE)

    return mesh.with_name(f"{first_free(f'{mesh.stem}_compare', is_free)}.png")


def _example(scene: Scene, photos: TrainingPhotos) -> tuple[Cameras, Photos | None]:
    """A view that the mesh was not fitted to, if there is one whose pose can be trusted."""
    if photos.dataset and photos.dataset.test and not has_refined_poses(scene):
        try:
            held_out = photos.dataset.test.select([0]).load()
            return held_out.cameras, held_out
        except InputError:  # A damaged photo is no reason to go without a picture.
            pass
    return scene.cameras[0], photos.load(0)


def _untextured(mesh: Mesh, camera: Cameras) -> Tensor:
    """Flat faces in a raking light, which show what a texture hides."""
    clay = Mesh(mesh.vertices, mesh.faces, materials=[Material(specular=0.0)])
    turn = camera.world_from_camera[0, :3, :3]
    light = DirectionalLight(turn @ turn.new_tensor(_TO_LIGHT), ambient=0.2, diffuse=0.7)
    return render(clay, camera, light=light, shading="flat", antialias=True)[0, ..., :3]


def _comparison(scene: Scene, mesh: Mesh, camera: Cameras, photo: Photos | None) -> Tensor:
    camera = thumbnail_camera(camera, _PICTURE_SIDE)
    textured = render(mesh, camera, antialias=True)[0, ..., :3]
    panels = [scene.render(camera)[0], textured, _untextured(mesh, camera)]
    if photo is not None:
        panels.insert(0, shrunk(photo_picture(photo.image(0), "white"), camera))
    return torch.cat([panel.cpu() for panel in panels], dim=1)
