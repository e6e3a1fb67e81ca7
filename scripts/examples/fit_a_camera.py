"""Find where a picture of a textured mesh was taken from, by soft rendering with 100 layers.

    python scripts/examples/fit_a_camera.py [MESH] [--out FILE.png]

The picture shows the target, the first guess and the result.
"""

import argparse

import torch
from torch import Tensor

import ngp
from ngp.mesh import Material, Mesh, PointLight, Soft, Texture, icosphere, render

TRUE_EYE, FIRST_EYE = torch.tensor([1.4, 0.6, -2.2]), torch.tensor([2.1, 1.3, -1.9])


def pebble() -> Mesh:
    """A lumpy ball with a blotchy texture."""
    sphere, dice = icosphere(3), torch.Generator().manual_seed(1)
    radii = 1 + 0.12 * (2 * sphere.vertices @ torch.randn(3, 4, generator=dice)).sin().sum(1)
    material = Material(texture=Texture(torch.rand(5, 5, 3, generator=dice)))
    uvs = sphere.vertices[:, :2] / 2 + 0.5
    return sphere.replace(vertices=sphere.vertices * radii[:, None], uvs=uvs, materials=[material])


def in_unit_cube(mesh: Mesh) -> Mesh:
    centered = (mesh.vertices - mesh.vertices.mean(0)).float()
    return mesh.replace(vertices=centered / centered.abs().max())


def fit(mesh: Mesh, size: int = 256, n_steps: int = 200) -> tuple[Tensor, Tensor]:
    """The camera's position, and the three pictures."""

    def view(eye: Tensor, soft: Soft | None = None) -> Tensor:
        # The camera is made anew from `eye` for each picture, and so is its graph.
        camera = ngp.Cameras.look_at(
            eye, [0, 0, 0], [0, 1, 0], width=size, height=size, fov_y_degrees=60
        )
        return render(mesh, camera, light=PointLight([0, 0, -3]), soft=soft)[0]

    soft = Soft(sigma=(size / 200) ** 2, n_layers=100)
    target, eye = view(TRUE_EYE, soft), FIRST_EYE.clone().requires_grad_()
    optimizer = torch.optim.Adam([eye], lr=0.05)
    for _ in range(n_steps):
        optimizer.zero_grad()
        (view(eye, soft) - target).square().sum().backward()
        optimizer.step()
    return eye.detach(), torch.cat([view(x)[..., :3] for x in (TRUE_EYE, FIRST_EYE, eye)], dim=1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mesh", nargs="?")
    parser.add_argument("--out", default="fit_a_camera.png")
    options = parser.parse_args()
    eye, picture = fit(in_unit_cube(ngp.io.read_mesh(options.mesh) if options.mesh else pebble()))
    ngp.io.write_image(options.out, picture)
    print(f"error {(FIRST_EYE - TRUE_EYE).norm():.3f} -> {(eye - TRUE_EYE).norm():.4f}")
