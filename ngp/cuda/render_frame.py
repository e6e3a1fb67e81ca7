"""Launches kernels/render_frame.cu."""

from ngp.cuda.driver import WARP, run
from ngp.cuda.trace import program_for
from ngp.native import structs
from ngp.native.structs import Filled

_BUNDLES_AT_ONCE = 4  # of 2 x 2 pixels, that a warp takes


def render_frame(frame: Filled) -> None:
    n_bundles = -(-frame.height // 2) * -(-frame.width // 2)
    program = program_for("render_frame", frame.given["field"], recording=False)
    run(program, structs.TracePixels(frame=frame), WARP * -(-n_bundles // _BUNDLES_AT_ONCE))
