"""Times `ngp view`: frames a second while orbiting, and the wait for the first picture.

    python scripts/benchmarks/viewer.py runs/lego data/lego data/fox [--browser]

Each source, a run or a dataset, gets a fresh command. By default the visitor is a bare client that
sends 50 camera poses a second, as the page does, and counts the pictures that arrive. With
--browser it is headless Chromium, which counts those that it draws. Without a GPU, Chromium takes
much of the processor for itself.
"""

import argparse
import cmath
import io
import itertools
import math
import statistics
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

from PIL import Image

sys.path.insert(0, str(Path(__file__).parents[1]))

from viewer_clients.browser import Browser
from viewer_clients.tab import Tab

POSE_SECONDS = 0.02


def visit_with_tab(url, size, seconds):
    """When the orbit ended, and the time, width and height of each picture."""
    with closing(Tab(url, size)) as tab:
        tab.wait(lambda: "fov" in tab.camera)
        (x, y, z), pivot, fov = (tab.camera[key] for key in ("position", "look_at", "fov"))
        tab.look((x, y, z), pivot, fov)
        tab.wait(lambda: tab.pictures)
        began = time.monotonic()
        while (elapsed := time.monotonic() - began) < seconds:
            turned = complex(x - pivot[0], y - pivot[1]) * cmath.exp(1j * elapsed)
            tab.look((pivot[0] + turned.real, pivot[1] + turned.imag, z), pivot, fov)
            tab.listen(POSE_SECONDS)
        ended, epoch = time.time(), time.time() - time.monotonic()

        def pictures():
            return [(epoch + t, *Image.open(io.BytesIO(jpeg)).size) for t, jpeg in tab.pictures]

        if "Trained" in tab.text:
            tab.wait(lambda: Image.open(io.BytesIO(tab.pictures[-1][1])).size == size)
        return ended, pictures()


def visit_with_browser(browser, url, size, seconds):
    browser.driver.get(url)
    browser.wait(lambda: browser.drawn)
    began = time.monotonic()

    def to_and_fro():
        while (elapsed := time.monotonic() - began) < seconds:
            yield size[0] * (0.35 + 0.3 * math.sin(elapsed)), 0.8 * size[1]

    browser.drag(to_and_fro())
    ended, drawn = time.time(), browser.drawn
    browser.driver.get("about:blank")
    return ended, drawn


def measure(source, size, seconds, browser=None, query=""):
    """One row of the table."""
    began = time.time()
    command = [sys.executable, "-m", "ngp", "view", source, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            url = process.stdout.readline().split()[2]
            if browser:
                ended, pictures = visit_with_browser(browser, url + query, size, seconds)
            else:
                ended, pictures = visit_with_tab(url, size, seconds)
        finally:
            process.terminate()

    moving = [picture for picture in pictures[1:] if ended - seconds < picture[0] <= ended]
    times = [ended - seconds, *(t for t, *_ in moving), ended]
    longest = max(b - a for a, b in itertools.pairwise(times))
    width, height = (statistics.median_low(p[i] for p in moving or pictures) for i in (1, 2))
    last, *last_size = pictures[-1]
    sharp = f"{last - ended:.1f} s" if last > ended and tuple(last_size) == size else ""
    cells = [f"{pictures[0][0] - began:.1f} s", f"{len(moving) / seconds:.1f}", f"{longest:.2f} s"]
    return f"| {source} | {' | '.join(cells)} | {width} x {height} | {sharp} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("sources", nargs="+", metavar="RUN|SCENE")
    parser.add_argument("--size", type=int, nargs=2, default=(1280, 720), help="of the window")
    parser.add_argument("--seconds", type=float, default=6.3, help="of orbiting")
    parser.add_argument("--browser", action="store_true", help="visit with Chromium")
    parser.add_argument("--query", default="", help="for its address, such as ?fixedDpr=0.5")
    arguments = parser.parse_args()

    size = tuple(arguments.size)
    browser = Browser(size) if arguments.browser else None
    print("| Source | First picture | Frames a second | Longest gap | Median size | Sharp after |")
    print("|---|---|---|---|---|---|")
    try:
        for source in arguments.sources:
            print(measure(source, size, arguments.seconds, browser, arguments.query), flush=True)
    finally:
        if browser:
            browser.close()


if __name__ == "__main__":
    main()
