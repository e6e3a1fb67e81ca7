"""A mesh export in a process of its own.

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

from ngp.errors import NgpError, NgpWarning
from ngp.geometry import Box
from ngp.io.files.outputs import claim_file, claim_new_file
from ngp.pipeline.export import export
from ngp.pipeline.run.checkpoint import load, save
from ngp.pipeline.scene.scene import Scene

_ORDER, _RESULT, _LOG = "order.json", "result.txt", "log.txt"
_NICENESS = 5  # The view comes first.


class ExportJob:
    """Starts `ngp.export(scene, out, faces=faces, crop=crop)`. Call `close` in the end."""

    def __init__(self, scene: Scene, out: Path, faces: int | None, crop: Box | None) -> None:
        self.out, self._temporary = out, TemporaryDirectory(prefix="ngp-export-")
        self._folder = folder = Path(self._temporary.name)
        save(scene, folder)
        box = crop and [crop.center.tolist(), crop.size.tolist(), crop.axes.tolist()]
        order = [str(out), faces, box, str(scene.device)]
        (folder / _ORDER).write_text(json.dumps(order))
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
        """What a finished export says of its mesh. Raises `NgpError` if it made none."""
        if code := self._process.returncode:
            cause = f"The export ended with code {code}. {self.progress}"
            raise NgpError(self._read(_RESULT) if code == 2 else cause)
        return self._read(_RESULT)

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self._temporary.cleanup()
        with suppress(NgpError), claim_file(self.out):
            pass  # Claiming a file clears away what a killed writer of it has left.

    def _read(self, name: str) -> str:
        return (self._folder / name).read_text("utf-8", errors="replace").strip()


def _work(folder: Path) -> int:
    out, faces, box, device = json.loads((folder / _ORDER).read_text())
    with warnings.catch_warnings(record=True) as caught:
        try:
            scene, crop = load(folder, device=device), Box(*box) if box else None
            with claim_new_file(Path(out)):
                print(export(scene, out, faces=faces, crop=crop))
        except (NgpError, OSError) as error:
            print(error)
            return 2
    print(*(one.message for one in caught if one.category is NgpWarning), sep="\n")
    return 0


if __name__ == "__main__":
    if sys.platform != "win32":
        os.nice(_NICENESS)
    sys.exit(_work(Path(sys.argv[1])))
