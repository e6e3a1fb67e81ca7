"""Our USDZ files, as Pixar's own library reads them."""

import zipfile

import numpy as np
import pytest
import torch

from ngp.io import read_image, write_mesh
from ngp.mesh import Material, Texture, icosphere

pytest.importorskip("pxr", reason="usd-core has no wheel for this machine")
from pxr import Usd, UsdGeom, UsdShade, UsdValidation


@pytest.fixture
def ball():
    materials = [
        Material(texture=Texture(torch.randint(256, (4, 6, 3)) / 255)),
        Material([1, 0, 0]),
    ]
    return icosphere(1).replace(
        uvs=torch.rand(50, 2),
        uv_faces=torch.randint(50, (80, 3)),
        materials=materials,
        face_materials=torch.arange(80) // 50,
    )


def parts_of(stage):
    return [UsdGeom.Mesh(prim) for prim in stage.Traverse() if prim.IsA(UsdGeom.Mesh)]


@pytest.mark.parametrize("has_texture", [False, True])
def test_every_validator_passes(tmp_path, ball, has_texture):
    mesh = ball if has_texture else icosphere(1).replace(colors=torch.rand(42, 3))
    write_mesh(path := tmp_path / "my #1 é.usdz", mesh, up=[0, 0, 1])
    validators = UsdValidation.ValidationRegistry().GetOrLoadAllValidators()
    faults = UsdValidation.ValidationContext(validators).Validate(Usd.Stage.Open(str(path)))
    assert len(validators) > 10 and [fault.GetMessage() for fault in faults] == []


@pytest.mark.parametrize("offset", [0, 5e6])
def test_it_is_upright_in_metres_with_its_texture(tmp_path, ball, offset):
    mesh = ball.replace(vertices=ball.vertices.double() + offset) if offset else ball
    write_mesh(path := tmp_path / "a.usdz", mesh, up=[0, 0, 1])
    stage = Usd.Stage.Open(str(path))
    assert (UsdGeom.GetStageUpAxis(stage), UsdGeom.GetStageMetersPerUnit(stage)) == ("Y", 1)

    textured, plain = parts_of(stage)
    assert len(plain.GetFaceVertexCountsAttr().Get()) == 30
    matrix = np.array(textured.ComputeLocalToWorldTransform(Usd.TimeCode.Default()))
    points = np.array(textured.GetPointsAttr().Get()) @ matrix[:3, :3] + matrix[3, :3]
    corners = points[np.array(textured.GetFaceVertexIndicesAttr().Get())]
    expected = ball.vertices[ball.faces[:50].flatten()][:, [0, 2, 1]] * torch.tensor([1, 1, -1])
    assert np.allclose(corners, expected.numpy(), atol=1e-6)
    uvs = UsdGeom.PrimvarsAPI(textured).GetPrimvar("st").ComputeFlattened()
    assert np.allclose(uvs, ball.uvs[ball.uv_faces[:50].flatten()].numpy(), atol=1e-6)

    material, _ = UsdShade.MaterialBindingAPI(textured).ComputeBoundMaterial()
    (source,), _ = material.ComputeSurfaceSource()[0].GetInput("diffuseColor").GetConnectedSources()
    with zipfile.ZipFile(path) as archive:
        image = read_image(archive.extract(source.source.GetInput("file").Get().path, tmp_path))
    assert torch.equal(image[..., :3] / 255, ball.materials[0].texture.image)
