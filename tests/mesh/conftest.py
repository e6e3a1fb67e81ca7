import pytest
import torch

from ngp import Cameras
from ngp.mesh import Material, Mesh, Texture


@pytest.fixture
def camera():
    """Cameras at the origin that look along z. With `flat`, a point lands on the pixel (x, y)."""

    def make(width=23, height=18, n=1, flat=False, **lens):
        intrinsics = [1, 1, 0, 0] if flat else [17, 18, width / 2, height / 2]
        poses = torch.eye(4, device="cpu").expand(n, 4, 4)
        return Cameras(poses, intrinsics, [width, height], orthographic=flat, **lens)

    return make


@pytest.fixture
def soup():
    """Loose triangles before `camera()`, with colours and, if it is described, a texture."""

    def make(n_faces, size=0.6, depth=3.0, dtype=torch.float32, **texture):
        centers = torch.randn(n_faces, 1, 3) * torch.tensor([1, 1, 0.4]) + torch.tensor(
            [0, 0, depth]
        )
        vertices = (centers + size * torch.randn(n_faces, 3, 3)).view(-1, 3).to(dtype)
        faces = torch.arange(3 * n_faces).view(-1, 3)
        mesh = Mesh(vertices.requires_grad_(), faces, torch.rand_like(vertices).requires_grad_())
        if not texture:
            return mesh
        material = Material(
            texture=Texture(torch.rand(6, 5, 3, dtype=dtype).requires_grad_(), **texture)
        )
        uvs = (2 * torch.rand(3 * n_faces, 2, dtype=dtype) - 0.5).requires_grad_()
        return mesh.replace(uvs=uvs, materials=[material])

    return make


@pytest.fixture
def square():
    """Two faces from (low, low) to (high, high), with UVs that show a picture upright."""

    def make(low, high, depth=1.0, **members):
        unit = torch.tensor([[0.0, 0], [0, 1], [1, 1], [1, 0]])
        vertices = torch.nn.functional.pad(low + (high - low) * unit, (0, 1), value=depth)
        uvs = torch.stack([unit[:, 0], 1 - unit[:, 1]], dim=1)
        return Mesh(vertices, torch.tensor([[0, 1, 2], [0, 2, 3]]), uvs=uvs, **members)

    return make
