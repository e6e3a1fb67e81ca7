import math
import warnings
from dataclasses import replace

import pytest
import torch

import ngp
from ngp.geometry.coverage import find_coverage, warn_of_gap
from ngp.geometry.lie import SO3
from ngp.geometry.upright import rolled, set_upright, up_direction
from ngp.pipeline.demo import DEMO_SCENE
from tests import room

TOLERANCE = 1.0  # Degrees: the point that the cameras aim at is pulled a little towards a guess.


def looking(eyes, targets, up=(0, 0, 1)):
    return ngp.Cameras.look_at(eyes, targets, up, width=40, height=30, fov_y_degrees=50)


def arc(degrees, n=24):
    return room.arc(n, radians=math.radians(degrees))


def street(heading):
    eyes = torch.tensor([[i, 0.1 * math.sin(i), 1.6] for i in range(20)])
    return looking(eyes, eyes + torch.tensor(heading))


def round_a_corner():
    eyes = torch.tensor([[min(i, 10), max(i - 10, 0), 1.6] for i in range(22)])
    return looking(eyes[:-1], eyes[1:])


def outwards():
    eyes = arc(345).centers
    return looking(eyes, 2 * eyes)


def from_the_air():
    eyes = torch.cartesian_prod(torch.arange(5.0), torch.arange(4.0), torch.tensor([9.0]))
    return looking(eyes, eyes - torch.tensor([0, 0, 1]), up=(0, 1, 0))


@pytest.mark.parametrize("degrees", [150, 215, 255])
def test_a_gap_is_measured_and_warned_of_in_any_frame(degrees):
    motion = torch.eye(4, dtype=torch.float64)
    motion[:3, :3], motion[:3, 3] = SO3.exp(torch.tensor([0.7, -1.9, 0.4]).double()), 1e3
    cameras = replace(arc(degrees), world_from_camera=motion @ arc(degrees).world_from_camera)
    gap = find_coverage(cameras).unseen_side
    assert math.degrees(gap.width) == pytest.approx(360 - degrees, abs=TOLERANCE)
    with pytest.warns(ngp.NgpWarning, match=f"gap of {math.degrees(gap.width):.0f} degrees"):
        warn_of_gap(cameras)


def test_a_view_from_the_top_does_not_fill_a_gap():
    cameras = ngp.Cameras.concatenate([arc(180), looking([0, -0.1, 3], [0, 0, 0])])
    assert math.degrees(find_coverage(cameras).gap.width) == pytest.approx(180, abs=TOLERANCE)


@pytest.mark.parametrize(
    ("make", "kinds"),
    [
        (lambda: arc(345), {"orbit"}),
        (lambda: rolled(arc(345), 1), {"orbit"}),
        (lambda: ngp.load_dataset(DEMO_SCENE).train.cameras, {"orbit"}),
        (lambda: arc(90), {"forward-facing"}),
        (lambda: arc(90, n=1), {"forward-facing"}),
        (lambda: street([0, 1, 0]), {"forward-facing"}),
        (from_the_air, {"forward-facing"}),
        (lambda: street([1, 0, 0]), {"forward-facing", "walk"}),
        (round_a_corner, {"forward-facing", "walk"}),
        (outwards, {"walk"}),
    ],
)
def test_other_captures_are_not_warned_of(make, kinds):
    assert find_coverage(make()).kind in kinds
    with warnings.catch_warnings(action="error"):
        warn_of_gap(make())


@pytest.mark.parametrize("turns", [0, 1, 3])
@pytest.mark.parametrize("degrees", [200, 345])
def test_photos_that_are_stored_sideways_without_a_tag_are_set_upright(degrees, turns):
    assert up_direction(set_upright(rolled(arc(degrees), turns)))[2] > 0.999


@pytest.mark.parametrize(
    "make", [lambda: arc(40), lambda: street([0, 1, 0]), round_a_corner, outwards, from_the_air]
)
def test_other_photos_are_left_as_they_are(make):
    assert torch.equal(set_upright(make()).world_from_camera, make().world_from_camera)


@pytest.mark.parametrize(
    ("name", "kind", "has_gap"),
    [
        ("can", "orbit", True),
        ("dino", "orbit", False),
        ("castle", "orbit", False),
        ("fern", "forward-facing", False),
        ("egypt", "walk", False),
    ],
)
def test_real_captures(shared_data, name, kind, has_gap):
    coverage = find_coverage(ngp.load_dataset(shared_data / name).train.cameras)
    assert (coverage.kind, bool(coverage.unseen_side)) == (kind, has_gap)
