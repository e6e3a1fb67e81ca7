import pytest
import torch
from torch.testing import assert_close

import ngp
from ngp.mesh import Mesh, icosphere, render, silhouettes


@pytest.mark.parametrize("low", [2.2, 2.5, 2.9])
def test_a_straight_edge_covers_its_part_of_a_pixel(backend, camera, square, low):
    alpha = silhouettes(square(low, 9.3), camera(12, 12, flat=True))[0]
    expected = torch.tensor([0, 0, 3 - low, *[1] * 6, 0.3, 0, 0])
    assert_close(alpha[6], expected)
    assert_close(alpha[:, 6], expected)


@pytest.mark.parametrize("level", [2, 5])
def test_a_discs_area_and_its_growth_are_right_however_small_the_faces(camera, level):
    ball, radius = icosphere(level), torch.tensor(9.3, requires_grad=True)
    mesh = ball.replace(vertices=radius * ball.vertices + torch.tensor([12.2, 11.9, 20]))
    area = silhouettes(mesh, camera(24, 24, flat=True)).sum()
    a, b, c = mesh.vertices[mesh.faces].unbind(1)
    true_area = torch.linalg.cross(b - a, c - a)[:, 2].abs().sum().item() / 4
    assert area.item() == pytest.approx(true_area, rel=0.005)
    assert torch.autograd.grad(area, radius)[0].item() == pytest.approx(
        2 * true_area / 9.3, rel=0.06
    )


def test_only_outlines_that_show_are_smoothed(camera, square):
    def layered(*depths):
        parts = [
            square(*span, depth=depth)
            for span, depth in zip([(-5, 20), (2.25, 6)], depths, strict=True)
        ]
        colors = torch.tensor([0.0, 1]).repeat_interleave(4)[:, None].expand(-1, 3)
        mesh = Mesh(
            torch.cat([x.vertices for x in parts]),
            torch.cat([parts[0].faces, parts[1].faces + 4]),
            colors,
        )
        return render(mesh, camera(8, 8, flat=True), antialias=True)[0, 4, :4, 0].tolist()

    assert layered(2, 1) == pytest.approx([0, 0, 0.75, 1])
    assert layered(1, 2) == [0, 0, 0, 0]


def test_a_picture_comes_close_to_one_of_many_samples_also_across_the_near_plane():
    floor = torch.tensor([[-1, 0.5, -3], [1, 0.6, -3], [0.3, 0.4, 6.0]])
    ball = icosphere(2)
    vertices = torch.cat([floor, 0.5 * ball.vertices + torch.tensor([0, -0.3, 2.5])])
    mesh = Mesh(vertices, torch.cat([torch.tensor([[0, 1, 2]]), ball.faces + 3]))
    cameras = ngp.Cameras(torch.eye(4), [30, 30, 24, 16], [48, 32])
    truth = render(mesh, cameras.resized(480, 320))[0, ..., 3].view(32, 10, 48, 10).mean((1, 3))
    errors = [
        (render(mesh, cameras, antialias=flag)[0, ..., 3] - truth).square().sum()
        for flag in (False, True)
    ]
    assert errors[1] < errors[0] / 10
