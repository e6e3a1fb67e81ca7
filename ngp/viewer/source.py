"""Where the scene on show is stored, and the commands that a user can paste to use it."""

import os
import re
import shlex
import sys
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ngp.io.files.outputs import first_free
from ngp.pipeline.run.checkpoint import CHECKPOINT_NAME


@dataclass(frozen=True)
class Source:
    """Paths are absolute.

    Attributes:
        folder: Where files are saved. The page chooses no names, so it can write nowhere else.
        checkpoint: The run's, unless the scene is only in memory.
        subject: Whether only the subject of that run is shown.
    """

    folder: Path
    checkpoint: Path | None = None
    subject: bool = False

    @property
    def run(self) -> Path | None:
        """As a command takes it."""
        file = self.checkpoint
        return file.parent if file and file.name == CHECKPOINT_NAME else file

    @property
    def name(self) -> str:
        return printable((self.run or self.folder).name.removesuffix(".safetensors"))

    def new_file(self, stem: str, suffix: str) -> Path:
        """The first of stem, stem-2, ... that no file has, nor one such as stem_compare.png.

        The hidden files of another process that is still writing count too.
        """
        names = os.listdir(self.folder) if self.folder.is_dir() else []
        taken = {re.split("[._]", name.lower().lstrip("."))[0] for name in names}
        return self.folder / (first_free(stem, lambda one: one not in taken) + suffix)

    def files(self, suffixes: Collection[str], is_wanted: Callable[[Path], bool]) -> list[Path]:
        """Those in the folder and beside the checkpoint, the newest first."""
        times = {}
        for folder in {self.folder, self.checkpoint.parent if self.checkpoint else self.folder}:
            for file in folder.glob("[!.]*"):
                with suppress(OSError):
                    if file.suffix.lower() in suffixes and file.is_file() and is_wanted(file):
                        times[file] = file.stat().st_mtime_ns
        return sorted(times, key=lambda file: (-times[file], file))

    def name_of(self, file: Path) -> str:
        return printable(file.name if file.parent == self.folder else str(file))

    def command(self, verb: str, *arguments: object) -> str:
        words = ["ngp", verb, *map(str, (self.run, *arguments)), *["--subject"] * self.subject]
        return " ".join(map(_windows_quote if sys.platform == "win32" else shlex.quote, words))


def _windows_quote(word: str) -> str:
    """`subprocess.list2cmdline` quotes for programs, and leaves a shell's & and ( bare."""
    return word if re.fullmatch(r"[\w.:\\/-]+", word) else f'"{word}"'


def printable(text: str) -> str:
    """With a mark for each raw byte of a file name, which the connection cannot carry."""
    return text.encode(errors="replace").decode()
