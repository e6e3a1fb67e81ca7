"""For each struct that the backends share: which kernel takes it, and with how many threads."""

from collections.abc import Callable
from operator import attrgetter

from ngp.cuda import adam, hash_grid, lattice, mlp, occupancy, rasterize, trace
from ngp.cuda.compiler import Program
from ngp.cuda.driver import WARP, run
from ngp.native.marshal import Filled

_RAYS_PER_SWEEP = 256


def _composite(args: Filled) -> None:
    run(Program("composite"), args, WARP * args.samples.n_rays)


def _draw_rays(args: Filled) -> None:
    tally_bytes = 4 * _RAYS_PER_SWEEP // WARP
    run(Program("draw_rays", (), _RAYS_PER_SWEEP, tally_bytes), args, args.n_rays)


def _march(args: Filled) -> None:
    run(Program("march", (("CONTRACTED", args.volume.contracted),)), args, WARP * args.rays.n_rays)


def _note_errors(args: Filled) -> None:
    args.given["sums"].zero_()
    run(Program("note_errors"), args, args.n_rays)


def _photo_loss(args: Filled) -> None:
    args.given["loss"].zero_()
    run(Program("photo_loss"), args, args.n_rays)


def _resize(args: Filled) -> None:
    run(Program("resize"), args, args.height * args.width)


def _scan(args: Filled) -> None:
    run(Program("scan"), args, WARP * args.n_rays)


def _spherical_harmonics(args: Filled) -> None:
    run(Program("spherical_harmonics", (("DEGREE", args.degree),)), args, args.n_directions)


def _traverse(args: Filled) -> None:
    run(Program("traverse"), args, WARP * args.rays.n_rays)


def _per_item(stem: str, count: str) -> Callable[[Filled], None]:
    """For a kernel with a thread for each item, and the member that says how many there are."""
    return lambda args: run(Program(stem), args, attrgetter(count)(args))


_BY_STRUCT: dict[str, Callable[[Filled], None]] = {
    "AdamDense": adam.update,
    "AdamFactored": adam.update_factored,
    "Backdrop": _per_item("backdrop", "n_pixels"),
    "BlendBackward": _per_item("blend", "layers.n_pixels"),
    "BlendForward": _per_item("blend", "layers.n_pixels"),
    "CompositeBackward": _composite,
    "CompositeForward": _composite,
    "DrawRays": _draw_rays,
    "HashGridBackward": hash_grid.backward,
    "HashGridForward": hash_grid.forward,
    "LatticeBackward": lattice.backward,
    "LatticeForward": lattice.forward,
    "LocateBackward": _per_item("locate", "hits.n_fragments"),
    "LocateForward": _per_item("locate", "hits.n_fragments"),
    "March": _march,
    "MlpBackward": mlp.backward,
    "MlpForward": mlp.forward,
    "NoteErrors": _note_errors,
    "OccupancyClearance": occupancy.clearance,
    "OccupancyProbes": occupancy.probes,
    "PhotoLoss": _photo_loss,
    "Rasterize": rasterize.rasterize,
    "RenderFrame": trace.render_frame,
    "Resize": _resize,
    "Scan": _scan,
    "ShadeBackward": _per_item("shade", "shading.hits.n_fragments"),
    "ShadeForward": _per_item("shade", "shading.hits.n_fragments"),
    "SphericalHarmonicsBackward": _spherical_harmonics,
    "SphericalHarmonicsForward": _spherical_harmonics,
    "TextureBackward": _per_item("shade", "n_lookups"),
    "Traverse": _traverse,
    "VertexNormals": _per_item("vertex_normals", "n_faces"),
}


def launch(args: Filled) -> None:
    """Queue the kernels that take the struct `args`."""
    _BY_STRUCT[type(args).__name__](args)
