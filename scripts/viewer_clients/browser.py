"""Headless Chromium, which can reach nothing but this machine's loopback address."""

import base64
import io
import os
import shutil

import numpy as np
from PIL import Image
from selenium import webdriver
from selenium.webdriver.support.wait import WebDriverWait

CHROMIUM, DRIVER = shutil.which("chromium"), shutil.which("chromedriver")

_FLAGS = (
    "--headless",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--disable-sync",
    "--disable-dev-shm-usage",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--use-angle=swiftshader",
    "--enable-unsafe-swiftshader",
)

# Notes each picture that the page hands to WebGL, and so draws, as [time, width, height].
_COUNTER = """
window.drawn = [];
const upload = WebGL2RenderingContext.prototype.texSubImage2D;
WebGL2RenderingContext.prototype.texSubImage2D = function (...args) {
  const image = args.at(-1);
  if (image instanceof HTMLImageElement) drawn.push([Date.now() / 1000, image.width, image.height]);
  return upload.apply(this, args);
};
"""
_CANVAS = "document.querySelector('canvas[data-engine]')"


class Browser:
    """One window of `size`. `driver` is Selenium's."""

    def __init__(self, size):
        options = webdriver.ChromeOptions()
        options.binary_location = CHROMIUM
        as_root = hasattr(os, "geteuid") and os.geteuid() == 0
        for flag in (*_FLAGS, *["--no-sandbox"] * as_root):
            options.add_argument(flag)
        self.driver = webdriver.Chrome(options, webdriver.ChromeService(DRIVER))
        self.driver.execute_cdp_cmd("Page.addScriptToEvaluateOnNewDocument", {"source": _COUNTER})
        self.resize(size)

    def resize(self, size):
        self.driver.execute_cdp_cmd(
            "Emulation.setDeviceMetricsOverride",
            {"width": size[0], "height": size[1], "deviceScaleFactor": 1, "mobile": False},
        )

    def close(self):
        self.driver.quit()

    @property
    def drawn(self):
        """The pictures drawn so far, as [time since the epoch, width, height]."""
        return self.driver.execute_script("return drawn")

    @property
    def picture(self):
        """The canvas, without the panels, as floats [H, W, 3] from 0 to 1."""
        data = self.driver.execute_script(f"return {_CANVAS}.toDataURL()").partition(",")[2]
        return _decoded(base64.b64decode(data))

    @property
    def screenshot(self):
        """The whole window, likewise."""
        return _decoded(self.driver.get_screenshot_as_png())

    @property
    def text(self):
        return self.driver.execute_script("return document.body.textContent")

    def click(self, label):
        """Press the button that has this text, wherever it is scrolled to."""
        find = "[...document.querySelectorAll('button')].find(b => b.textContent == arguments[0])"
        self.wait(lambda: self.driver.execute_script(f"return !!{find}", label))
        self.driver.execute_script(f"{find}.click()", label)

    def wait(self, condition, timeout=60):
        WebDriverWait(self.driver, timeout, poll_frequency=0.1).until(lambda _: condition())

    def frames(self):
        """Let the page draw twice."""
        self.driver.execute_async_script(
            "requestAnimationFrame(() => requestAnimationFrame(arguments[0]))"
        )

    def drag(self, points):
        """Press the left button at the first of `points` (x, y), and let go at the last."""
        for i, point in enumerate(points):
            self._mouse("mouseMoved" if i else "mousePressed", *point)
        self._mouse("mouseReleased", *point)

    def hover(self, x, y):
        self.driver.execute_cdp_cmd(
            "Input.dispatchMouseEvent", {"type": "mouseMoved", "x": x, "y": y}
        )

    def touch(self, *steps):
        """Each of `steps` has the point (x, y) of each finger."""
        kinds = ["touchStart", *["touchMove"] * (len(steps) - 1), "touchEnd"]
        for kind, step in zip(kinds, [*steps, []], strict=True):
            points = [{"id": i, "x": x, "y": y} for i, (x, y) in enumerate(step)]
            event = {"type": kind, "touchPoints": points}
            self.driver.execute_cdp_cmd("Input.dispatchTouchEvent", event)

    def _mouse(self, kind, x, y):
        event = {"type": kind, "x": x, "y": y, "button": "left", "clickCount": 1}
        event["buttons"] = int(kind != "mouseReleased")
        self.driver.execute_cdp_cmd("Input.dispatchMouseEvent", event)


def _decoded(png):
    return np.asarray(Image.open(io.BytesIO(png)).convert("RGB")) / 255
