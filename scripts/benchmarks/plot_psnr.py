"""Plot PSNR against training time, one panel per scene, from side_by_side.py's JSON files."""

import argparse
import json
from collections import defaultdict
from pathlib import Path
from statistics import mean

from matplotlib.figure import Figure

LINES = {
    "ours": {"label": "fused-ngp", "color": "#d9480f", "marker": "o"},
    "baseline": {"label": "baseline", "color": "#495057", "marker": "s", "linestyle": "--"},
}


def plot(files: list[Path]) -> Figure:
    """Runs of the same scene, side and budget are averaged."""
    reports = [json.loads(file.read_text()) for file in files]
    scenes: dict[str, dict[tuple[str, float], list[float]]] = defaultdict(lambda: defaultdict(list))
    for report in reports:
        for result in report["results"]:
            scenes[result["scene"]][result["side"], result["seconds"]].append(result["psnr"])
    if not scenes:
        raise SystemExit("The files hold no results.")

    figure = Figure(figsize=(max(3.4 * len(scenes), 5), 3.4), layout="constrained")
    panels = figure.subplots(1, len(scenes), squeeze=False)[0]
    for panel, (scene, runs) in zip(panels, scenes.items(), strict=True):
        for side, style in LINES.items():
            if budgets := sorted(seconds for run_side, seconds in runs if run_side == side):
                panel.plot(budgets, [mean(runs[side, seconds]) for seconds in budgets], **style)
        ticks = sorted({seconds for _, seconds in runs})
        panel.set(title=scene, xscale="log", xlabel="Training (s)")
        panel.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
        panel.minorticks_off()
        panel.grid(alpha=0.3)
    panels[0].set_ylabel("Held-out PSNR (dB)")
    panels[0].legend(frameon=False)
    figure.suptitle("; ".join(sorted({report["machine"] for report in reports})), fontsize="small")
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE.json")
    parser.add_argument("--out", type=Path, required=True, help="a .png or .svg file")
    arguments = parser.parse_args()
    plot(arguments.files).savefig(arguments.out, dpi=150)


if __name__ == "__main__":
    main()
