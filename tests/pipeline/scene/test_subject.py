import pytest
import torch
import trimesh

import ngp
from ngp.cli import main
from ngp.pipeline.scene.subject.stance import base_of
from tests import captures

CONFIG = ngp.TrainConfig(batch_size=8192, march_steps=48)
NEW_VIEWS = captures.ring(3, 2.9, 1.2, start=0.37)
FLOOR, TOP = -0.75, 0.8


@pytest.fixture(scope="module")
def photos():
    return captures.in_a_room(captures.ring(20, 3, 0.9)).photos


@pytest.fixture(scope="module")
def trainer(photos):
    trainer = ngp.Trainer(photos, steps=250, config=CONFIG, subject=True)
    while not trainer.done:
        trainer.step()
    return trainer


def overlap(scene):
    """Of its outline and the figure's: their intersection over their union."""
    shown = scene.render(NEW_VIEWS, background="transparent")[..., 3] > 0.5
    figure = captures.shoot(captures.FIGURE, NEW_VIEWS).distances.isfinite()
    return float((shown & figure).sum() / (shown | figure).sum())


def test_a_run_holds_the_figure_without_its_floor_and_room(trainer, tmp_path):
    ngp.save(trainer.scene, tmp_path / "figure.ngp")
    scene = ngp.load(tmp_path / "figure.ngp")
    assert overlap(scene) > 0.85 and scene.subject() is scene
    normal, offset = base_of(scene)
    assert normal[2] > 0.999 and offset == pytest.approx(FLOOR, abs=0.06)
    points = torch.tensor([[0.25, 0.1, TOP - 0.03], [1, 0, FLOOR], [0, 4, 1]])
    assert scene.occupies(points).tolist() == [True, False, False]


def test_a_resumed_run_still_holds_only_the_subject(trainer, photos):
    resumed = ngp.Trainer(photos, steps=251, subject=True, state=trainer.state_dict())
    assert torch.equal(resumed.scene.render(NEW_VIEWS[0]), trainer.scene.render(NEW_VIEWS[0]))
    assert resumed.scene.provenance == trainer.scene.provenance


def test_the_subject_of_a_whole_scene_is_a_solid_that_stands_on_its_floor(trainer, tmp_path):
    whole = trainer._whole
    whole = ngp.Scene(whole.field, whole.bounds, whole.cameras)
    subject = whole.subject()
    assert overlap(subject) > 0.85 > 0.3 > overlap(whole)
    ngp.export(subject, tmp_path / "a.stl", height=0.155, resolution=32, progress=False)
    solid = trimesh.load(tmp_path / "a.stl")
    assert solid.is_volume and solid.body_count == 1
    assert solid.bounds[:, 2] == pytest.approx([0, 155], abs=1e-3)
    assert solid.extents[:2] == pytest.approx([116, 110], rel=0.1)
    assert solid.area_faces[solid.triangles[..., 2].max(1) < 1e-3].sum() > 0.002 * solid.area


@pytest.mark.parametrize(("flags", "top"), [("", 1.0), ("--crop -2 -2 -2 2 2 0.4", 0.4)])
def test_a_cut_out_object_is_closed_in_the_datasets_frame(sphere_run, tmp_path, flags, top):
    flags += " --subject --resolution 24 --refine-steps 4"
    assert main(["export", str(sphere_run), "--out", str(tmp_path / "a.ply"), *flags.split()]) == 0
    solid = trimesh.load(tmp_path / "a.ply")
    assert solid.is_volume and solid.body_count == 1
    assert solid.bounds[:, 2] == pytest.approx([-1, top], abs=0.15)


def test_a_subject_that_a_slanted_box_cuts_stands_on_that_cut(sphere_run, tmp_path):
    crop = ngp.Box([0, 0, 1.6], [6, 6, 4], [[1, 0, 0], [0, 0.96, -0.28], [0, 0.28, 0.96]])
    options = {"resolution": 24, "refine_steps": 0, "progress": False}
    subject = ngp.load(sphere_run).subject()
    ngp.export(subject, tmp_path / "a.stl", height=0.1, crop=crop, **options)
    solid = trimesh.load(tmp_path / "a.stl")
    assert solid.area_faces[solid.triangles[..., 2].max(1) < 0.1].sum() > 0.15 * solid.area


def test_photos_that_circle_nothing_are_refused(sphere_run):
    scene = ngp.load(sphere_run)
    scene.bounds = ngp.Bounds(scene.bounds.center, scene.bounds.radius, contracted=True)
    scene.cameras = captures.aimed([[x / 10, -4, 0.0] for x in range(5)], [0, 0, 0])
    with pytest.raises(ngp.InputError, match=r"all from one side.*Leave out --subject"):
        scene.subject()
