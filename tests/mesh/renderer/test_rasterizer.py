import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

import ngp
from ngp.mesh import Mesh, RasterSettings, icosphere, rasterize
from ngp.ops import use_backend

few = settings(max_examples=max(3, settings().max_examples // 4))


def counts(fragments):
    return fragments.offsets.diff().view(fragments.shape)


@few
@given(
    sizes=st.lists(st.integers(0, 40), max_size=2),
    width=st.integers(1, 37),
    blur=st.sampled_from([0.0, 0.7, 4.0]),
    n_layers=st.sampled_from([1, 2, 7, 256]),
    flags=st.tuples(st.booleans(), st.booleans()),
    depth=st.sampled_from([3.0, 1.0]),
)
def test_the_kernels_find_the_fragments_of_the_reference(
    native_backend, camera, soup, sizes, width, blur, n_layers, flags, depth
):
    meshes, cameras = [soup(n, depth=depth) for n in (30, *sizes)], camera(width, 19)
    options = RasterSettings(blur, n_layers, flags[0], 0.5, flags[1])
    found = rasterize(meshes, cameras, options)
    with use_backend("reference"):
        expected = rasterize(meshes, cameras, options)
    for name in ("offsets", "pixels", "faces"):
        assert torch.equal(getattr(found, name), getattr(expected, name)), name


@pytest.mark.parametrize("perspective", [False, True])
@pytest.mark.parametrize(("blur", "clamped"), [(0, True), (1.5, True), (0.5, False)])
def test_the_geometry_kernels_match_the_reference(
    match_reference, camera, soup, perspective, blur, clamped
):
    mesh, options = (
        soup(25, size=0.8, depth=5),
        RasterSettings(blur, 3, False, None, perspective, clamped),
    )

    def geometry():
        fragments = rasterize(mesh, camera(), options)
        return fragments.barycentrics, fragments.depths, fragments.distances

    match_reference(geometry, mesh.vertices)


@few
@given(
    jitter=st.sampled_from([0.0, 1e-6, 0.3]),
    spacing=st.sampled_from([1.0, 0.5, 3.0]),
    welded=st.booleans(),
)
def test_a_surface_covers_each_pixel_exactly_once(backend, camera, jitter, spacing, welded):
    """Without jitter, vertices and edges lie exactly on the pixels' centres."""
    n = int(9 / spacing) + 3
    xy = (
        torch.cartesian_prod(*[torch.arange(n) - 1.0] * 2)
        + jitter * (2 * torch.rand(n * n, 2) - 1) / 2
    )
    vertices = torch.cat([0.5 + spacing * xy, 1 + torch.rand(n * n, 1)], dim=1)
    a = torch.arange(n * n).view(n, n)[:-1, :-1].flatten()
    ring = torch.stack([a, a + 1, a + n + 1, a + n], dim=1)
    ring = torch.where(torch.rand(len(a), 1) < 0.5, ring, ring.roll(1, 1))
    faces = ring[:, [0, 1, 2, 0, 3, 2]].view(-1, 3)  # Half of them wind the other way.
    loose = Mesh(vertices[faces.flatten()], torch.arange(faces.numel()).view(-1, 3))
    fragments = rasterize(
        Mesh(vertices, faces) if welded else loose,
        camera(9, 8, flat=True),
        RasterSettings(n_layers=4),
    )
    assert (counts(fragments) == 1).all()


def test_a_fragment_lies_where_its_pixels_ray_meets_its_face_even_if_that_is_cut(
    backend, camera, soup
):
    mesh, cameras = soup(12, size=2.0, depth=0.5), camera()
    fragments = rasterize(mesh, cameras, RasterSettings(n_layers=12))
    depths = mesh.vertices[mesh.faces[fragments.faces.long()], 2]
    assert (depths.amin(1) < 0).sum() > 100 and (depths.amax(1) > 0).all()
    points = fragments.interpolate(mesh.vertices, mesh.faces).cpu()
    rays = cameras.rays()[1].view(-1, 3)[fragments.pixels.cpu()].float()
    assert_close(
        points, rays * (fragments.depths.cpu() / rays[:, 2])[:, None], rtol=1e-4, atol=1e-4
    )


def test_from_inside_a_closed_mesh_the_near_plane_leaves_no_crack(backend, camera):
    room = icosphere(0)
    room = room.replace(vertices=room.vertices + torch.tensor([0.5, 0.4, 0.1]))
    wide = ngp.Cameras(camera().world_from_camera, [2, 2, 16, 16], [32, 32])
    assert (counts(rasterize(room, wide, RasterSettings(n_layers=3))) == 1).all()
    assert (counts(rasterize(room, wide, RasterSettings(near=0))) == 0).any()


def test_a_face_that_is_cut_in_two_counts_once_in_the_blur(backend, camera):
    mesh = Mesh(
        torch.tensor([[0.1, 0.3, -1], [-2, 0.4, 4], [2, 0.2, 4]]), torch.tensor([[0, 1, 2]])
    )
    assert counts(rasterize(mesh, camera(), RasterSettings(3, 5, near=1))).max() == 1


@pytest.mark.parametrize(("blur", "n_layers"), [(0, 1), (1, 3)])
def test_a_dense_mesh_within_one_tile_is_complete(backend, camera, blur, n_layers):
    ball = icosphere(3)
    ball = ball.replace(vertices=2.2 * ball.vertices + torch.tensor([4.0, 4, 10]))
    fragments = rasterize(ball, camera(8, 8, flat=True), RasterSettings(blur, n_layers))
    offsets = torch.cartesian_prod(*[torch.arange(8) - 3.5] * 2).norm(dim=1).view(1, 8, 8)
    assert torch.equal(counts(fragments), n_layers * (offsets < 2.2 + blur).int())
    assert (fragments.depths <= 10.001).all()


def test_layers_run_from_near_to_far_and_ties_go_to_the_lower_face(backend, camera):
    depths = torch.randint(1, 20, (600, 1, 1)).float()
    corners = torch.tensor([[-9.0, -9], [30, 0], [0, 30]]).expand(600, 3, 2)
    mesh = Mesh(
        torch.cat([corners, 2 ** depths.expand(-1, 3, 1)], 2).view(-1, 3),
        torch.arange(1800).view(-1, 3),
    )
    for n_layers in (1, 5, 256):
        fragments = rasterize(
            mesh, camera(2, 1, flat=True), RasterSettings(n_layers=n_layers, near=0)
        )
        nearest = depths.flatten().argsort(stable=True)[:n_layers]
        assert torch.equal(fragments.dense(fragments.faces.long())[0, 0], nearest.expand(2, -1))


def test_only_faces_that_run_counter_clockwise_survive_culling(backend, camera, square):
    front = square(0, 4)
    back = front.replace(faces=front.faces.flip(1))
    for blur in (0, 1):
        fragments = rasterize(
            [front, back], camera(4, 4, flat=True), RasterSettings(blur, cull_backfaces=True)
        )
        assert counts(fragments).sum((1, 2)).tolist() == [16, 0]


def test_a_lens_puts_vertices_where_the_cameras_project_them(camera):
    ball = icosphere(4)
    ball = ball.replace(vertices=ball.vertices + torch.tensor([0.5, 0.3, 2.2]))
    for lens in ({"distortion": [0.3, -0.1, 0, 0, 0.02, 0.01]}, {"fisheye": True}):
        cameras = camera(**lens)
        fragments = rasterize([ball, ball], cameras)
        pixels = cameras.project(fragments.interpolate(ball.vertices, ball.faces))[0][0]
        centers = torch.stack([fragments.pixels % 23, fragments.pixels // 23 % 18], dim=1) + 0.5
        assert len(centers) > 200 and (pixels - centers).abs().max() < 0.02


def test_dense_and_nearest_lay_fragments_out_by_pixel(camera, square):
    near, far = square(0, 2, depth=2), square(1, 3, depth=5)
    both = Mesh(torch.cat([far.vertices, near.vertices]), torch.cat([far.faces, near.faces + 4]))
    fragments = rasterize(both, camera(4, 3, flat=True), RasterSettings(n_layers=2))
    assert fragments.nearest(fragments.depths)[0].tolist() == [
        [2, 2, 0, 0],
        [2, 2, 5, 0],
        [0, 5, 5, 0],
    ]
    assert fragments.dense(fragments.depths)[0, 1].tolist() == [[2, -1], [2, 5], [5, -1], [-1, -1]]


def test_faces_of_another_mesh_are_not_interpolated(camera, square):
    wall = square(0, 2)
    with pytest.raises(ngp.InputError, match="a row for each of 22 faces, got 2"):
        rasterize([icosphere(), wall], camera()).interpolate(wall.vertices, wall.faces)


def test_the_longest_side_is_drawn_and_a_longer_one_refused(camera, square):
    assert counts(rasterize(square(0, 16384), camera(16384, 2, flat=True))).all()
    with pytest.raises(ngp.InputError, match="1 to 16,384 pixels, got 16385x2"):
        rasterize(square(0, 1), camera(16385, 2))
    with pytest.raises(ngp.InputError, match=r"2\^31 - 1 pixels"):
        rasterize(square(0, 1), camera(16384, 16384, n=8))


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"n_layers": 257}, "n_layers must be an integer from 1 to 256"),
        ({"blur_radius": -1}, "blur_radius must be finite and not negative"),
        ({"near": float("nan")}, "near must be finite"),
    ],
)
def test_bad_settings_are_named(wrong, message):
    with pytest.raises(ngp.InputError, match=message):
        RasterSettings(**wrong)
