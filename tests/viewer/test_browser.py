from contextlib import closing

import numpy as np
import pytest

SIZE = 320, 240  # Chromium draws in software, so each pixel costs.


def test_dragging_in_chromium_orbits_the_sphere(viewer):
    pytest.importorskip("selenium", reason="needs selenium, to drive a browser")
    from scripts.viewer_clients.browser import CHROMIUM, DRIVER, Browser

    if not (CHROMIUM and DRIVER):
        pytest.skip("needs chromium and chromedriver on PATH (Debian: chromium, chromium-driver)")

    def faces_the_camera():
        """Whether the middle of the canvas has the colour of the sphere's point under the eye."""
        (client,) = viewer.server.get_clients().values()
        picture, eye = browser.picture, client.camera.position - viewer.on_stage([0, 0, 0])
        middle = picture[len(picture) // 2, picture.shape[1] // 2]
        return np.abs(middle - (eye / np.linalg.norm(eye) + 1) / 2).max() < 0.15

    with closing(Browser(SIZE)) as browser:
        browser.driver.get(viewer.server.url)
        browser.wait(lambda: browser.drawn and faces_the_camera())
        before = browser.picture
        browser.drag([(100, 10), (150, 10), (200, 10)])
        browser.wait(lambda: np.abs(browser.picture - before).mean() > 0.03 and faces_the_camera())

        script = "return performance.getEntriesByType('resource').map(entry => entry.name)"
        fetched = browser.driver.execute_script(script)
        assert all(url.startswith((viewer.server.url, "blob:", "data:")) for url in fetched)
