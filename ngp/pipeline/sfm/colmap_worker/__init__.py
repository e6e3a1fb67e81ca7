"""The program that drives COLMAP for `structure_from_motion`. It must never import `ngp` or torch.

It is run as a top-level package, so its imports are relative. It reads its job from the first line
of stdin, and works in the current folder. Lines of its output that start with `MARK` hold JSON: its
progress, and at last its result.
"""

import json

MARK = "ngp-message "

# Relative, since COLMAP cannot take a path that is not UTF-8.
DATABASE, IMAGES, MASKS, MODEL = "database.db", "images", "masks", "sparse/0"


def send(**message: object) -> None:
    # COLMAP's own output may have left a line unfinished.
    print(f"\n{MARK}{json.dumps(message)}", flush=True)
