"""Floors on what the default settings make of the demo scene, in a fixed number of steps.

Another CPU rounds otherwise, which has the effect of another seed. Five seeds span up to 0.7 dB,
and each floor lies about half a decibel under the worst.
"""

import pytest

import ngp
from ngp.mesh import sample_surface
from ngp.mesh.losses import nearest_points
from ngp.pipeline.bundled import DEMO_SCENE

DOWNSCALE = 4
PIXEL = 0.0064 * DOWNSCALE  # at the island


@pytest.fixture(scope="module")
def dataset():
    return ngp.load_dataset(DEMO_SCENE, downscale=DOWNSCALE)


@pytest.fixture(scope="module")
def island(dataset):
    return ngp.train(dataset, steps=600, progress=False)


@pytest.fixture(scope="module")
def mesh(island, dataset):
    return island.extract_mesh(dataset=dataset, progress=False)


def mean_distance(start, end):
    queries, points = sample_surface(start, 2000)[0], sample_surface(end, 200_000)[0]
    return (queries - points[nearest_points(queries, points)]).norm(dim=1).mean()


def test_held_out_pictures_of_the_field(island, dataset):
    scores = ngp.evaluate(island, dataset, progress=False)
    assert scores.psnr > 31.0 and scores.ssim > 0.97
    assert ngp.evaluate(island, dataset, preview=True, progress=False).psnr > 25.3


def test_held_out_pictures_of_the_mesh(island, dataset, mesh):
    assert ngp.evaluate(island, dataset, mesh=mesh, progress=False).psnr > 26.2


def test_the_mesh_lies_within_half_a_pixel_of_the_true_surface_and_misses_none_of_it(mesh):
    truth = ngp.io.read_mesh(DEMO_SCENE / "mesh.ply")
    assert mean_distance(mesh, truth) < PIXEL / 2
    assert mean_distance(truth, mesh) < PIXEL / 2
