"""The viewer in Chromium. Its page takes seconds to load, so each test makes a long visit."""

import json
from urllib.parse import parse_qs, urlsplit

import numpy as np
import pytest

import ngp

# Where a point of the stage is in the window.
PIXEL = """
const { camera, canvas, nodeRefFromName } = __viserMutable;
const point = nodeRefFromName[""].localToWorld(camera.position.clone().set(...arguments));
point.project(camera);
return [(1 + point.x) / 2 * canvas.clientWidth, (1 - point.y) / 2 * canvas.clientHeight];
"""


def own_camera(viewer):
    """Chromium's, which connects first."""
    clients = viewer.server.get_clients()
    return clients[min(clients)].camera if clients else None


def faces_the_camera(viewer, picture):
    """Whether the middle of the canvas has the colour of the sphere's point under the eye."""
    camera = own_camera(viewer)
    eye = camera.position - viewer.on_stage([0, 0, 0])
    middle = picture[camera.image_height // 2, camera.image_width // 2]
    return np.abs(middle - (eye / np.linalg.norm(eye) + 1) / 2).max() < 0.15


def hide_panels(browser):
    style = "<style>body { visibility: hidden } canvas { visibility: visible }</style>"
    browser.driver.execute_script(f"document.head.insertAdjacentHTML('beforeend', '{style}')")


def visit(browser, viewer):
    """Opens the page, and gives a second tab through which to set its controls."""
    browser.driver.get(viewer.server.url)
    browser.wait(lambda: browser.driver.execute_script("return !!window.ngpSplats"))
    hide_panels(browser)
    tab = viewer.tab((8, 8))
    tab.look((0, -3, 0))
    return tab


def test_a_tab_orbits_the_field_and_its_splats_and_outlasts_a_restart(
    browser, start_viewer, ball_splats
):
    viewer = start_viewer()
    visit(browser, viewer)
    browser.wait(lambda: browser.drawn and faces_the_camera(viewer, browser.picture))
    before = browser.picture
    browser.drag([(100, 10), (150, 10), (200, 10)])
    browser.wait(lambda: np.abs(browser.picture - before).mean() > 0.03)
    browser.wait(lambda: faces_the_camera(viewer, browser.picture))
    assert browser.driver.title == f"{viewer.folder.name} - fused-ngp"

    def address_has_the_view():
        found = parse_qs(urlsplit(browser.driver.current_url).query).get("initialCameraPosition")
        return found and json.loads(f"[{found[0]}]") == pytest.approx(eye, abs=1e-3)

    eye, port = own_camera(viewer).position, viewer.server.get_port()
    browser.wait(address_has_the_view)
    script = "return performance.getEntriesByType('resource').map(entry => entry.name)"
    fetched = browser.driver.execute_script(script)
    assert all(url.startswith((viewer.server.url, "blob:", "data:")) for url in fetched)

    # Failed websockets would make Chromium hold back the later ones.
    def note_failures():
        failures.extend(entry["message"] for entry in browser.driver.get_log("browser"))
        return sum("CONNECTION_REFUSED" in message for message in failures) >= 2

    def says_loading():
        return browser.driver.find_elements("xpath", "//*[@role='status' and text()='Loading']")

    failures = []
    viewer.close()
    browser.wait(note_failures)
    assert not any("WebSocket" in message for message in failures)
    ngp.io.write_splats(viewer.folder / "<b>ball.spz", ball_splats)
    viewer = start_viewer(port=port, loading=lambda: browser.wait(says_loading))
    browser.wait(lambda: "<b>ball.spz has 642 splats" in browser.text)
    hide_panels(browser)
    browser.wait(lambda: not browser.picture.any() and faces_the_camera(viewer, browser.screenshot))
    assert own_camera(viewer).position == pytest.approx(eye, abs=1e-3)

    tab = viewer.tab((8, 8))
    tab.look((0, -3, 0))
    tab.set("Eraser")
    tab.wait(lambda: tab.control("Erase")["props"]["visible"])
    tab.set("Eraser size", [9.0, 9.0, 9.0])
    tab.set("Erase")
    camera = own_camera(viewer)
    middle = camera.image_height // 2, camera.image_width // 2
    browser.wait(lambda: browser.screenshot[middle].min() > 0.95)


def test_the_crop_boxs_arrows_let_go_and_do_not_jam_and_the_work_is_kept(
    browser, start_viewer, stand_in
):
    viewer = start_viewer()
    tab, camera = visit(browser, viewer), own_camera(viewer)
    camera.position, camera.look_at, camera.fov = (0, -6, 0), (0, 0, 0), 0.7
    tab.set("Crop")
    browser.wait(lambda: "--upright-crop -1 -1 -1 1 1 1" in browser.text)

    def sides():
        """The box's left and right."""
        words = browser.text.partition("--upright-crop")[2].split()
        return [float(words[0]), float(words[3])]

    def drag_side(start, end, outward):
        """By the middle of its arrow."""
        (x0, y), (x1, _) = (browser.driver.execute_script(PIXEL, x, 0, 0) for x in (start, end))
        browser.frames()
        browser.drag([(x + 25 * outward, y) for x in (x0, (x0 + x1) / 2, x1)])
        browser.hover(x0, y)

    drag_side(1, 0.5, 1)
    browser.wait(lambda: sides() == pytest.approx([-1, 0.5], abs=0.05))
    drag_side(-1, 1.5, -1)
    browser.wait(lambda: sides() == pytest.approx([0.5, 0.5], abs=0.05))
    drag_side(0.5, 1.4, 1)
    browser.wait(lambda: sides() == pytest.approx([0.5, 1.4], abs=0.05))
    assert camera.position == pytest.approx([0, -6, 0], abs=1e-3)
    browser.click("Reset box")
    browser.wait(lambda: sides() == [-1, 1])

    stand_in("import time; time.sleep(600)")
    browser.click("Export mesh")
    browser.click("Cancel")
    browser.wait(lambda: "Cancelled mesh.glb" in browser.text)

    for n_keyframes in (1, 2):
        browser.click("Add keyframe")
        browser.wait(lambda n=n_keyframes: f"Keyframes: {n}" in browser.text)
    browser.click("Save path")
    browser.click("Clear")
    browser.wait(lambda: "Keyframes: 0" in browser.text)
    browser.click("Open path")
    browser.wait(lambda: "Keyframes: 2. Frames: 61." in browser.text)

    # Arrow keys move a slider, and not the camera as well.
    travel = f"[id='{tab.control('Travel')['uuid']}'] [role=slider]"
    press = """
        let isSeen = false;
        document.addEventListener("keydown", () => (isSeen = true));
        const key = new KeyboardEvent("keydown", { key: "ArrowRight", bubbles: true });
        document.querySelector(arguments[0]).dispatchEvent(key);
        return isSeen;
    """
    assert not browser.driver.execute_script(press, travel)
    tab.wait(lambda: tab.control("Travel")["props"].get("value"))

    viewer.close()
    assert sorted(file.name for file in viewer.folder.iterdir()) == [
        "path.json",
        "viewer.json",
    ]
    tab = start_viewer().tab()
    tab.wait(lambda: "Keyframes: 2" in tab.text and "--upright-crop -1 -1 -1 1 1 1" in tab.text)
