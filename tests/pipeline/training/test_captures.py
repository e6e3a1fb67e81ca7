"""What real captures need: exposures, masks, depths, free space, and no regard for units."""

from dataclasses import replace

import pytest
import torch
from PIL import Image
from torch.testing import assert_close

import ngp
from ngp.geometry import to_unit_cube
from ngp.geometry.bounds import find_focus, normalized_cameras
from ngp.geometry.floor import Plane
from ngp.geometry.upright import rolled
from ngp.io import Photos
from ngp.pipeline.evaluation.metrics import psnr, ssim
from ngp.pipeline.scene.exposure import gains_at, match_exposure
from ngp.pipeline.training.free_space import free_space
from tests import room

CAMERAS = room.arc(12)
IMAGES, DEPTHS = room.photograph(CAMERAS)
BOUNDS = ngp.Bounds([0, 0, 0], 2, contracted=True)


def fit(images=IMAGES, cameras=CAMERAS, *, steps=200, usable=None, depths=None, points=None):
    photos = Photos.from_pixels(cameras, images.flatten(0, 2), usable, depths)
    config = ngp.TrainConfig(batch_size=8192, march_steps=24)
    trainer = ngp.Trainer(photos, points=points, steps=steps, config=config)
    while not trainer.done:
        trainer.step()
    return trainer.scene


def test_each_photos_exposure_and_white_balance_is_found():
    gains = torch.empty(12, 3).uniform_(-0.2, 0.2)
    gains = (gains - gains.mean(dim=0)).exp()
    exposed = IMAGES.clone()
    exposed[..., :3] = IMAGES[..., :3] * gains[:, None, None]
    scene = fit(exposed, steps=400)
    assert (scene.gains - gains).abs().mean() < (1 - gains).abs().mean() / 2


def test_new_views_take_after_their_neighbours_only_if_photos_do():
    cameras = room.arc(40)
    drifting = torch.linspace(-0.2, 0.2, 40)[:, None].expand(-1, 3).exp()
    assert_close(
        gains_at(cameras[10:30], cameras, drifting, BOUNDS), drifting[10:30], atol=0.01, rtol=0
    )
    flickering = torch.tensor([0.8, 1.25] * 20)[:, None].expand(-1, 3)
    assert_close(gains_at(cameras, cameras, flickering, BOUNDS), torch.ones(40, 3))


def test_a_render_takes_the_gains_and_leaves_the_background(scene):
    view, dimmed = scene.cameras[0], replace(scene, gains=torch.full((16, 3), 0.5))
    black, white = (scene.render(view, background=name) for name in ("black", "white"))
    assert_close(dimmed.render(view), white - black / 2)


def test_no_pixel_helps_to_match_its_own_exposure():
    image = 0.1 + 0.5 * torch.rand(6, 8, 3)
    assert_close(match_exposure(image, 1.2 * image, None), 1.2 * image)
    lopsided = torch.cat([1.2 * image[:, :4], image[:, 4:]], dim=1)
    assert_close(match_exposure(image, lopsided, None)[:, :4], image[:, :4])


def test_masked_pixels_have_no_effect_on_training_or_scores():
    usable = torch.ones(IMAGES.shape[:3], dtype=torch.bool)
    usable[::2, 10:25, 13:30] = False
    scribbled = torch.where(usable[..., None], IMAGES, 255)
    clean, dirty = (fit(x, steps=110, usable=usable.flatten()) for x in (IMAGES, scribbled))
    assert torch.equal(clean.field.grid.table, dirty.field.grid.table)
    a, b = IMAGES[0, ..., :3] / 255, scribbled[0, ..., :3] / 255
    assert psnr(a, b, usable[0]) == 100 and ssim(a, b, usable[0]) == pytest.approx(1)


def test_depth_maps_give_a_blank_scene_its_shape():
    scene = fit(IMAGES | 255, depths=DEPTHS.flatten())
    depth, distance = (scene.render(CAMERAS[5], output=x)[0, ..., 0] for x in ("depth", "distance"))
    assert (depth / DEPTHS[5] - 1).abs().median() < 0.05
    cosines = CAMERAS[5].rays()[1][0] @ CAMERAS.world_from_camera[5, :3, 2]
    assert_close(distance * cosines.float(), depth)
    with pytest.warns(ngp.NgpWarning, match="without the depth maps"):
        fit(depths=1000 * DEPTHS.flatten(), steps=1)


def test_a_blank_scene_is_not_painted_in_front_of_the_lenses():
    distances = fit(IMAGES | 255).render(CAMERAS, output="distance")
    assert distances.quantile(0.05) > 2  # The cameras meet 3 away.


def test_the_first_occupancy_leaves_out_the_space_around_the_cameras():
    scene = ngp.Trainer(Photos.from_images(CAMERAS, IMAGES), steps=1).scene

    def occupied(place):
        grid, unit = scene.field.occupancy, to_unit_cube(scene.bounds.normalize(place), True)
        return grid.occupied[tuple((unit * grid.resolution).long())]

    eye = CAMERAS.centers[5]
    assert occupied(room.BALL_RADIUS * eye / eye.norm())
    assert not occupied(0.75 * eye) and not occupied(1.2 * eye)


@pytest.mark.parametrize(("scale", "shift"), [(1e-3, 0), (1e3, 0), (1, 5e6)])
def test_units_and_origin_do_not_change_what_is_learned(scale, shift):
    poses = CAMERAS.world_from_camera.clone()
    poses[:, :3, 3] = poses[:, :3, 3] * scale + shift
    moved = replace(CAMERAS, world_from_camera=poses)
    plain, other = fit(steps=40), fit(cameras=moved, steps=40)
    assert torch.equal(plain.field.grid.table, other.field.grid.table)
    depths = other.render(moved[0], output="depth") / scale
    assert (depths - plain.render(CAMERAS[0], output="depth")).abs().median() < 1e-4


@pytest.mark.parametrize("facing", ["ahead", "outwards"])
def test_views_that_never_meet_are_framed_by_their_points(facing):
    ring = room.arc(12, radians=6).centers * torch.tensor([0.1, 0.1, 0])
    cloud = torch.randn(99, 3).double()
    if facing == "ahead":
        targets, points = ring + torch.eye(3)[2], cloud + 30 * torch.eye(3)[2]
    else:
        targets, points = 2 * ring, 30 * torch.nn.functional.normalize(cloud)
    cameras = ngp.Cameras.look_at(ring, targets, [0, 1, 1], width=8, height=8, fov_y_degrees=50)
    assert find_focus(cameras, points)[1] == pytest.approx(30, rel=0.05)


@pytest.mark.parametrize(("n_copies", "is_forbidden"), [(3, True), (4, False)])
def test_space_close_to_a_camera_needs_more_witnesses(n_copies, is_forbidden):
    eyes = [[0, -4, 0]] * n_copies
    cameras = ngp.Cameras.look_at(eyes, [0, 0, 0], [0, 0, 1], width=8, height=8, fov_y_degrees=50)
    views, clearances = normalized_cameras(cameras, BOUNDS), torch.ones(n_copies)
    forbidden, _ = free_space(views, clearances, 0.3, torch.empty(0, 3))
    cell = (64 * to_unit_cube(torch.tensor([0, -1.4, 0]), contracted=True)).long()
    assert forbidden[tuple(cell)] == is_forbidden


@pytest.mark.parametrize(
    ("point", "floor", "is_forbidden"),
    [([0, 0, 0], -1, True), ([0.9, -2, 0], -1, False), ([0, 0, 0], -0.4, False)],
)
def test_a_gap_beside_a_camera_is_empty_unless_a_surface_is_nearer(point, floor, is_forbidden):
    eyes = [[0, -4, 0], [-1, 4, 0], [0, 4, 0], [1, 4, 0]]
    cameras = ngp.Cameras.look_at(eyes, [0, 0, 0], [0, 0, 1], width=8, height=8, fov_y_degrees=50)
    views, points = normalized_cameras(cameras, BOUNDS), torch.tensor([point]).float()
    forbidden, _ = free_space(
        views, torch.ones(4), 0.3, points, True, Plane(torch.eye(3)[2], floor)
    )
    cell = (64 * to_unit_cube(torch.tensor([0.6, -1.8, 0]), contracted=True)).long()
    assert forbidden[tuple(cell)] == is_forbidden


def test_a_skyline_does_not_pull_the_focus_off_the_subject():
    cameras = room.arc(12)
    skyline = torch.randn(99, 3).double() + 300 * cameras.world_from_camera[6, :3, 2]
    assert (find_focus(cameras, skyline)[0] - find_focus(cameras)[0]).norm() < 0.1


@pytest.mark.parametrize(("orientation", "turns"), [(6, 3), (8, 1), (3, 2)])
@pytest.mark.filterwarnings("ignore:.*stored pixel order")
def test_trajectories_are_upright_though_the_photos_are_stored_sideways(
    tmp_path, orientation, turns
):
    stored, images = rolled(CAMERAS, turns), IMAGES.rot90(-turns, (1, 2))
    assert (room.photograph(stored)[0].int() - images).abs().max() <= 1
    room.write_dataset(tmp_path, stored, images)
    for file in tmp_path.glob("*.png"):
        exif = Image.Exif()
        exif[0x0112] = orientation
        Image.open(file).copy().save(file, exif=exif)
    scene = ngp.train(tmp_path, steps=1, progress=False)
    trajectory = ngp.camera_path(scene, n_frames=4)
    assert scene.up[2] > 0.99 and trajectory.sizes[0].tolist() == [48, 36]
    assert (trajectory.world_from_camera[:, 2, 1] < -0.9).all()


def test_rolling_a_camera_turns_its_lens_too():
    camera = ngp.Cameras(torch.eye(4), [9, 11, 3, 2], [8, 6], [0.1, 0, 0, 0, 0.02, -0.03])
    assert_close(rolled(camera, 1).rays()[1], camera.rays()[1].rot90(-1, (1, 2)))


def test_a_camera_far_off_does_not_lead_the_trajectory_away():
    poses = CAMERAS.world_from_camera.clone()
    poses[4, :3, 3] *= 1e4
    scene = fit(cameras=replace(CAMERAS, world_from_camera=poses), steps=1)
    assert ngp.camera_path(scene).centers.norm(dim=1).max() < 3.5
