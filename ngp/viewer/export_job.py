"""An export of a mesh or of splats, in a process of its own.

Parts of an export hold Python's lock for many seconds, and a thread could not be stopped. The
process works on a saved copy of the scene, so training may go on.
"""

import json
import os
import subprocess
import sys
import warnings
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal, NamedTuple

from ngp.errors import NgpError, NgpWarning
from ngp.geometry import Box
from ngp.io.files.outputs import claim_file, claim_new_file
from ngp.io.splats.splat_file import read_splats, write_splats
from ngp.pipeline.export import export
from ngp.pipeline.processes import kill, lower_own_priority
from ngp.pipeline.progress import say
from ngp.pipeline.run.checkpoint import load, save
from ngp.pipeline.scene.editing import box_record, keeps
from ngp.pipeline.scene.scene import Scene
from ngp.pipeline.splatting.export import splat
from ngp.pipeline.splatting.page import write_splat_page

_ORDER, _RESULT, _LOG = "order.json", "result.txt", "log.txt"


class Order(NamedTuple):
    """What to write into `out`: a mesh, newly fitted splats, or what is kept of some `splats`."""

    kind: Literal["mesh", "fit", "splats"]
    out: str
    faces: int | None = None
    seconds: float | None = None
    splats: str = ""
    subject: bool = False
    title: str = ""


class ExportJob:
    """Starts on an `order`. Call `close` in the end."""

    def __init__(self, scene: Scene, crop: Box | None, order: Order) -> None:
        self.order, self.out = order, Path(order.out)
        self._temporary = TemporaryDirectory(prefix="ngp-export-")
        self._folder = folder = Path(self._temporary.name)
        save(scene, folder)
        (folder / _ORDER).write_text(
            json.dumps([order, crop and box_record(crop), str(scene.device)])
        )
        settings = {
            "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
            "PYTHONIOENCODING": "utf-8:backslashreplace",
            "OMP_WAIT_POLICY": "passive",
        }
        with (folder / _RESULT).open("wb") as result, (folder / _LOG).open("wb") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, folder],
                stdin=subprocess.DEVNULL,
                stdout=result,
                stderr=log,
                env=os.environ | settings,
            )

    @property
    def running(self) -> bool:
        return self._process.poll() is None

    @property
    def progress(self) -> str:
        """The last line that the export has reported."""
        return self._read(_LOG).rpartition("\n")[2]

    def result(self) -> str:
        """What a finished job says of its file. Raises `NgpError` if it made none."""
        if (code := self._process.returncode) == 2:
            raise NgpError(self._read(_RESULT))
        if code:
            say(f"{self._read(_LOG)}\nMaking {self.out} ended with code {code}.")
            raise NgpError(
                f"Making {self.out.name} stopped unexpectedly. Memory may have run out. The "
                "terminal has the details."
            )
        return self._read(_RESULT)

    def close(self) -> None:
        kill(self._process)
        self._temporary.cleanup()
        with suppress(NgpError), claim_file(self.out):
            pass  # Claiming a file clears away what a killed writer of it has left.

    def _read(self, name: str) -> str:
        return (self._folder / name).read_text("utf-8", errors="replace").strip()


def _make(scene: Scene, crop: Box | None, order: Order) -> str:
    """What the new file holds."""
    if order.kind == "mesh":
        return f"{len(export(scene, order.out, faces=order.faces, crop=crop).mesh.faces):,} faces"
    if order.kind == "fit":
        return f"{len(splat(scene, order.out, seconds=order.seconds).splats):,} splats"
    splats, part = read_splats(order.splats), scene.cropped(crop) if crop else scene
    splats = splats[scene.occupies(splats.positions)] if order.subject else splats
    splats = splats[keeps(part, splats.positions)]
    if order.out.endswith(".html"):
        write_splat_page(part, splats, order.out, title=order.title)
    else:
        write_splats(order.out, splats)
    return f"{len(splats):,} splats"


def _work(folder: Path) -> int:
    fields, box, device = json.loads((folder / _ORDER).read_text())
    order = Order(*fields)
    with warnings.catch_warnings(record=True) as caught:
        try:
            with claim_new_file(Path(order.out)):
                contents = _make(load(folder, device=device), box and Box(**box), order)
            print(f"Saved {order.out}, with {contents}.")
        except (NgpError, OSError) as error:
            print(error)
            return 2
    print(*(one.message for one in caught if one.category is NgpWarning), sep="\n")
    return 0


if __name__ == "__main__":
    lower_own_priority()  # The view comes first.
    sys.exit(_work(Path(sys.argv[1])))
