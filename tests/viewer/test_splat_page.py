"""The page that is sent to others, in Chromium with the network off."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import ngp
from ngp.pipeline.splatting.page import first_camera

NAME = '<img src=x onerror=alert(1)> & {{ 1 }} "é"'
SIZE = 240, 192  # the photos' shape
CENTER = np.array([5e6, 0, 0])
TILT = torch.tensor([[0, 0.6, 0.8], [0, -0.8, 0.6], [1, 0, 0]], dtype=torch.float64)


@pytest.fixture(scope="module")
def scene(sphere_run):
    """The sphere's, tilted, in other units and far from the origin."""
    scene = ngp.load(sphere_run)
    poses = scene.cameras.world_from_camera.clone()
    poses[:, :3] = TILT @ poses[:, :3]
    poses[:, :3, 3] = 1000 * poses[:, :3, 3] + torch.from_numpy(CENTER)
    scene.cameras = replace(scene.cameras, world_from_camera=poses)
    scene.bounds = ngp.Bounds(CENTER, 1000 * scene.bounds.radius)
    return scene


def open_page(browser, file):
    offline = {"offline": True, "latency": 0, "downloadThroughput": 0, "uploadThroughput": 0}
    browser.driver.execute_cdp_cmd("Network.enable", {})
    browser.driver.execute_cdp_cmd("Network.emulateNetworkConditions", offline)
    browser.resize(SIZE)
    browser.driver.get(file.as_uri())
    browser.wait(lambda: not browser.driver.find_elements("css selector", "[role=status]"))
    browser.driver.execute_script(
        "document.querySelectorAll('h1, p, button').forEach((part) => (part.hidden = true))"
    )
    return picture(browser)


def picture(browser):
    browser.frames()
    return browser.screenshot


def covered(picture):
    return picture.min(axis=-1) < 0.8


def test_it_draws_what_our_rasterizer_does_and_a_name_stays_text(browser, scene, tmp_path):
    random = torch.Generator().manual_seed(0)
    x, scale, turn, alpha, color = (
        torch.randn(400, *shape, generator=random) for shape in ([3], [3], [4], [], [16, 3])
    )
    positions = 500 * x.double() + torch.from_numpy(CENTER)
    splats = ngp.splats.Splats(positions, 4 + 0.6 * scale, turn, alpha, 0.25 * color)
    ngp.write_splat_page(scene, splats, file := tmp_path / f"{NAME}.html")
    shown = open_page(browser, file)

    expected = ngp.splats.render(splats, first_camera(scene).resized(*SIZE))[0, ..., :3]
    assert np.square(shown - expected.clamp(0, 1).numpy()).mean() < 1e-4  # SPZ's rounding
    assert browser.driver.title == NAME
    assert browser.driver.execute_script("return document.querySelector('h1').textContent") == NAME
    assert not browser.driver.find_elements("css selector", "img")
    assert not browser.driver.execute_script("return performance.getEntriesByType('resource')")
    assert not browser.driver.get_log("browser") and str(tmp_path) not in file.read_text()


def test_it_opens_upright_on_what_is_kept_and_follows_mouse_and_fingers(
    browser, scene, ball_splats, tmp_path
):
    splats = ball_splats.replace(
        positions=1000 * ball_splats.positions.double() @ TILT.T + torch.from_numpy(CENTER),
        log_scales=ball_splats.log_scales + np.log(1000),
    )
    part = scene.cropped(scene.upright_box([-2, -2, -2], [2, 2, 0.5]))
    ngp.write_splat_page(part, splats, tmp_path / "a.html", title="</title></script>")
    first = open_page(browser, tmp_path / "a.html")
    assert browser.driver.title == "</title></script>"
    assert 0.3 < covered(first).mean() < 0.7 and not covered(first)[:, [0, -1]].any()
    assert first[75, 120, 2] > first[150, 120, 2] + 0.2  # Blue grows with the height.

    browser.drag([(100, 100), (130, 100), (160, 100)])
    turned = picture(browser)
    assert np.abs(turned - first)[96, 120].max() > 0.15
    assert abs(turned[96, 120, 2] - first[96, 120, 2]) < 0.05
    browser.touch([(160, 100)], [(130, 100)], [(100, 100)])
    assert np.abs(picture(browser) - first).mean() < 0.002
    browser.touch([(40, 96), (200, 96)], [(60, 96), (180, 96)], [(80, 96), (160, 96)])
    assert covered(picture(browser)).mean() < 0.35 * covered(first).mean()
    browser.click("Reset view")
    assert np.array_equal(picture(browser), first)


def test_a_page_needs_its_ending_and_some_splats(scene, ball_splats, tmp_path):
    with pytest.raises(ngp.InputError, match="end in .html"):
        ngp.write_splat_page(scene, ball_splats, tmp_path / "a.spz")
    with pytest.raises(ngp.InputError, match="in the frame of this run"):
        ngp.write_splat_page(scene, ball_splats, tmp_path / "a.html")
    assert not any(tmp_path.iterdir())
