"""The reviews of one or more runs, as a single HTML file that needs no script and no network."""

import os
from base64 import b64encode
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import torch

from ngp.errors import InputError
from ngp.io.datasets.dataset import Dataset
from ngp.io.files.atomic import write_atomically
from ngp.io.files.outputs import claim_file, first_free
from ngp.io.paths import absolute_path
from ngp.pipeline.report.review import Review, review
from ngp.pipeline.run.checkpoint import CHECKPOINT_NAME, load
from ngp.pipeline.run.inputs import scene_inputs
from ngp.pipeline.scene.scene import Scene

_Run = Scene | str | os.PathLike[str]


@dataclass(frozen=True)
class Report:
    """What `ngp.report` wrote and found.

    Attributes:
        path: The page.
        runs: For each run, the plain values that `ngp report --json` prints of one.

    Internal: the constructor.
    """

    path: Path
    runs: list[dict[str, Any]]

    def facts(self) -> dict[str, Any]:
        """What `ngp report --json` prints: the first run's, and of several also all as `runs`."""
        return self.runs[0] | ({"runs": self.runs} if len(self.runs) > 1 else {})

    def __str__(self) -> str:
        lines = (f"{run['name']}: {advice}" for run in self.runs for advice in run["advice"])
        return "\n".join([*lines, f"Wrote {self.path}"])


def report(
    runs: _Run | Sequence[_Run],
    out: str | os.PathLike[str],
    *,
    dataset: Dataset | str | os.PathLike[str] | None = None,
    device: torch.device | str = "cpu",
    progress: bool = True,
) -> Report:
    """Write a page that says how good each run is, why, and what to shoot again.

    Args:
        runs: A scene, a run folder or a checkpoint; or several, which appear side by side.
        out: An HTML file. It holds thumbnails and names of the photos, but no path.
        dataset: Where the photos are, if they have moved. Without photos there is a warning, and
            the page has only cameras and renders.
        device: Where to render the runs that are not loaded yet.
        progress: Report progress on stderr.
    """
    given = [runs] if isinstance(runs, Scene | str | os.PathLike) else list(runs)
    path = Path(out).expanduser()
    if not given:
        raise InputError("Name at least one run to report on.")
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"Cannot write {out}: a report is a web page. End its name with .html.")
    scenes = [run if isinstance(run, Scene) else load(run, device=device) for run in given]
    files = (Path(run) for run in given if not isinstance(run, Scene))
    with claim_file(path, chain(files, *(scene_inputs(x, path, dataset) for x in scenes))):
        reviews = [
            review(scene, name, dataset, progress)
            for scene, name in zip(scenes, _names(given), strict=True)
        ]
        # A file's name need not be valid text.
        write_atomically(path, _html(reviews).encode(errors="replace"))
    return Report(path, [one.facts() for one in reviews])


def _names(runs: list[_Run]) -> list[str]:
    """Each run's own name, without the folders that it is in."""
    names: list[str] = []
    for run in runs:
        path = Path("scene") if isinstance(run, Scene) else absolute_path(run)
        name = (path.parent if path.name == CHECKPOINT_NAME else path).name
        names.append(first_free(name, lambda one: one not in names))
    return names


def _cards(reviews: list[Review]) -> list[list[tuple[int, int]]]:
    """For each photo, by name, the runs that have it and its index in each."""
    cards: dict[tuple[object, ...], list[tuple[int, int]]] = {}
    for run, one in enumerate(reviews):
        for index, photo in enumerate(one.photos):
            name, file = photo.view.name, photo.view.file
            cards.setdefault((name, file.path if file else run), []).append((run, index))
    return [cards[key] for key in sorted(cards, key=lambda key: str(key[0]))]


def _html(reviews: list[Review]) -> str:
    import jinja2

    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["webp"] = lambda data: f"data:image/webp;base64,{b64encode(data).decode()}"
    cards = _cards(reviews)
    flagged = [card for card in cards if any(reviews[run].flags[index] for run, index in card)]
    others = [card for card in cards if card not in flagged]
    return templates.get_template("page.html").render(runs=reviews, flagged=flagged, others=others)
