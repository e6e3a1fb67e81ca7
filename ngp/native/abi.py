"""Mirrors of the structs in include/abi.h, which explains their members."""

from ctypes import c_float, c_int32, c_int64, c_uint32
from functools import partial

import torch

from ngp.native.marshal import Array, Filled, Struct

# By `Storage`: the dtype of learned values, and that of their Adam moments.
VALUE_DTYPES = (torch.float32, torch.float16)
MOMENT_DTYPES = (torch.float32, torch.bfloat16)

# The tape's sizes, as in ngp/cpu/kernels/trace.h.
TAPE_TILE = 64
TAPE_RAY_FLOATS = 21
PAGE_SAMPLES = 48
PAGE_HEADER_FLOATS = 448

CAMERA_FLOATS = 25

floats = partial(Array, torch.float32)
longs = partial(Array, torch.int64)
octets = partial(Array, torch.uint8)
CUBE = ("resolution",) * 3


def n_encoded(args: Filled) -> int:
    return args.grid.n_levels * args.grid.n_features


def _n_harmonics(args: Filled) -> int:
    return args.degree**2


Grid = Struct(
    "Grid",
    n_dims=c_int32,
    n_features=c_int32,
    n_levels=c_int32,
    n_active_levels=c_int32,
    storage=c_int32,
    n_entries=c_int64,
    levels=longs("n_levels", 4),
    table=Array(lambda grid: VALUE_DTYPES[grid.storage], "n_entries", "n_features"),
)
HashGridForward = Struct(
    "HashGridForward",
    grid=Grid,
    n_points=c_int64,
    points=floats("n_points", "grid.n_dims"),
    features=floats("n_points", n_encoded),
)
HashGridBackward = Struct(
    "HashGridBackward",
    grid=Grid,
    n_points=c_int64,
    points=floats("n_points", "grid.n_dims"),
    d_features=floats("n_points", n_encoded),
    d_points=floats("n_points", "grid.n_dims", optional=True),
    d_table=floats("grid.n_entries", "grid.n_features", optional=True),
)

Lattice = Struct(
    "Lattice",
    n_dims=c_int32,
    n_features=c_int32,
    n_levels=c_int32,
    interpolation=c_int32,
    clamped=c_int32,
    n_entries=c_int64,
    levels=longs("n_levels", 8),
    scales=floats("n_levels"),
    table=floats("n_entries", "n_features"),
)
_lattice_points = partial(floats, "n_points", "lattice.n_dims")
_lattice_features = floats("n_points", lambda args: args.lattice.n_levels * args.lattice.n_features)
LatticeForward = Struct(
    "LatticeForward",
    lattice=Lattice,
    n_points=c_int64,
    points=_lattice_points(),
    tangents=_lattice_points(optional=True),
    features=_lattice_features,
)
LatticeBackward = Struct(
    "LatticeBackward",
    lattice=Lattice,
    n_points=c_int64,
    points=_lattice_points(),
    tangents=_lattice_points(optional=True),
    d_features=_lattice_features,
    d_points=_lattice_points(optional=True),
    d_table=floats("lattice.n_entries", "lattice.n_features", optional=True),
)

AdamRule = Struct(
    "AdamRule",
    rate=c_float,
    beta1=c_float,
    beta2=c_float,
    epsilon=c_float,
    decay=c_float,
    seed=c_uint32,
)
_moments = Array(lambda args: MOMENT_DTYPES[args.storage], "n_values")
AdamDense = Struct(
    "AdamDense",
    rule=AdamRule,
    storage=c_int32,
    n_values=c_int64,
    values=Array(lambda args: VALUE_DTYPES[args.storage], "n_values"),
    means=_moments,
    squares=_moments,
    gradient=floats("n_values"),
)
_table_moments = Array(
    lambda args: MOMENT_DTYPES[args.grid.storage], "grid.n_entries", "grid.n_features"
)
AdamFactored = Struct(
    "AdamFactored",
    rule=AdamRule,
    grid=Grid,
    means=_table_moments,
    squares=_table_moments,
    n_points=c_int64,
    points=floats("n_points", "grid.n_dims"),
    d_features=floats("n_points", n_encoded),
)

SphericalHarmonicsForward = Struct(
    "SphericalHarmonicsForward",
    degree=c_int32,
    n_directions=c_int64,
    directions=floats("n_directions", 3),
    values=floats("n_directions", _n_harmonics),
)
SphericalHarmonicsBackward = Struct(
    "SphericalHarmonicsBackward",
    degree=c_int32,
    n_directions=c_int64,
    directions=floats("n_directions", 3),
    d_values=floats("n_directions", _n_harmonics),
    d_directions=floats("n_directions", 3),
)

Mlp = Struct(
    "Mlp",
    n_inputs=c_int32,
    n_outputs=c_int32,
    width=c_int32,
    n_hidden_layers=c_int32,
    activation=c_int32,
    output_activation=c_int32,
    has_biases=c_int32,
    n_weights=c_int64,
    weights=floats("n_weights"),
)
MlpForward = Struct(
    "MlpForward",
    mlp=Mlp,
    n_rows=c_int64,
    inputs=floats("n_rows", "mlp.n_inputs"),
    outputs=floats("n_rows", "mlp.n_outputs"),
)
MlpBackward = Struct(
    "MlpBackward",
    mlp=Mlp,
    n_rows=c_int64,
    inputs=floats("n_rows", "mlp.n_inputs"),
    d_outputs=floats("n_rows", "mlp.n_outputs"),
    d_inputs=floats("n_rows", "mlp.n_inputs"),
    d_weights=floats("mlp.n_weights"),
    tangents=floats("n_rows", "mlp.n_inputs", optional=True),
    output_tangents=floats("n_rows", "mlp.n_outputs", optional=True),
)

OccupancyProbes = Struct(
    "OccupancyProbes",
    resolution=c_int32,
    seed=c_uint32,
    occupied_share=c_float,
    border_share=c_float,
    empty_share=c_float,
    clearance=octets(*CUBE),
    slab_ends=longs("resolution"),
    n_probes=c_int64,
    cells=longs("n_probes", optional=True),
    points=floats("n_probes", 3, optional=True),
)
OccupancyClearance = Struct(
    "OccupancyClearance",
    resolution=c_int32,
    reach=c_int32,
    occupied=Array(torch.bool, *CUBE),
    clearance=octets(*CUBE),
)
Volume = Struct(
    "Volume",
    resolution=c_int32,
    contracted=c_int32,
    step=c_float,
    near=c_float,
    clearance=octets(*CUBE),
    box=floats(2, 3),
)
Rays = Struct(
    "Rays",
    n_rays=c_int64,
    origins=floats("n_rays", 3),
    directions=floats("n_rays", 3),
    jitter=floats("n_rays", optional=True),
)
March = Struct(
    "March",
    volume=Volume,
    rays=Rays,
    offsets=longs(lambda args: args.rays.n_rays + 1),
    n_samples=c_int64,
    distances=floats("n_samples", optional=True),
    arcs=floats("n_samples", optional=True),
    points=floats("n_samples", 3, optional=True),
)
Traverse = Struct(
    "Traverse",
    n_boxes=c_int32,
    n_x=c_int32,
    n_y=c_int32,
    n_z=c_int32,
    step=c_float,
    cone=c_float,
    growth=c_float,
    limit=c_int64,
    boxes=floats("n_boxes", 6),
    occupied=Array(torch.bool, "n_boxes", "n_x", "n_y", "n_z"),
    rays=Rays,
    nears=floats("rays.n_rays"),
    fars=floats("rays.n_rays"),
    offsets=longs(lambda args: args.rays.n_rays + 1),
    n_samples=c_int64,
    starts=floats("n_samples", optional=True),
    ends=floats("n_samples", optional=True),
)

Samples = Struct(
    "Samples",
    n_rays=c_int64,
    n_samples=c_int64,
    n_channels=c_int32,
    min_transmittance=c_float,
    offsets=longs(lambda samples: samples.n_rays + 1),
    thickness=floats("n_samples"),
    values=floats("n_samples", "n_channels"),
    distances=floats("n_samples"),
    arcs=floats("n_samples"),
    lengths=floats("n_samples"),
)
CompositeForward = Struct(
    "CompositeForward",
    samples=Samples,
    values=floats("samples.n_rays", "samples.n_channels"),
    opacity=floats("samples.n_rays"),
    depth=floats("samples.n_rays"),
    distortion=floats("samples.n_rays"),
)
CompositeBackward = Struct(
    "CompositeBackward",
    samples=Samples,
    d_values=floats("samples.n_rays", "samples.n_channels"),
    d_opacity=floats("samples.n_rays"),
    d_depth=floats("samples.n_rays"),
    d_distortion=floats("samples.n_rays"),
    d_sample_thickness=floats("samples.n_samples"),
    d_sample_values=floats("samples.n_samples", "samples.n_channels"),
)
Scan = Struct(
    "Scan",
    n_rays=c_int64,
    n_samples=c_int64,
    reversed=c_int32,
    initial=c_float,
    offsets=longs(lambda args: args.n_rays + 1),
    factors=floats("n_samples", optional=True),
    terms=floats("n_samples", optional=True),
    states=floats("n_samples"),
)

Field = Struct(
    "Field",
    volume=Volume,
    grid=Grid,
    sample_mlp=Mlp,
    ray_mlp=Mlp,
    min_transmittance=c_float,
    min_alpha=c_float,
    faint_period=c_int32,
    min_gradient_density=c_float,
)
Tape = Struct(
    "Tape",
    n_rays=c_int64,
    n_tiles=c_int64,
    n_pages=c_int64,
    page_floats=c_int64,
    rays=floats("n_rays", TAPE_RAY_FLOATS, optional=True),
    tiles=longs("n_tiles", 2, optional=True),
    pages=floats("n_pages", "page_floats", optional=True),
)
TraceForward = Struct(
    "TraceForward",
    field=Field,
    rays=Rays,
    tape=Tape,
    color=floats("rays.n_rays", 3),
    opacity=floats("rays.n_rays"),
    depth=floats("rays.n_rays"),
    distortion=floats("rays.n_rays"),
)
TraceBackward = Struct(
    "TraceBackward",
    field=Field,
    rays=Rays,
    tape=Tape,
    d_color=floats("rays.n_rays", 3),
    d_opacity=floats("rays.n_rays"),
    d_depth=floats("rays.n_rays"),
    d_distortion=floats("rays.n_rays"),
    n_samples=c_int64,
    points=floats("n_samples", 3),
    d_features=floats("n_samples", "field.sample_mlp.n_inputs"),
    d_sample_weights=floats("field.sample_mlp.n_weights"),
    d_ray_weights=floats("field.ray_mlp.n_weights"),
)

RenderFrame = Struct(
    "RenderFrame",
    field=Field,
    height=c_int64,
    width=c_int64,
    camera=floats(CAMERA_FLOATS),
    background=floats(3),
    color=floats("height", "width", 3),
    opacity=floats("height", "width", optional=True),
    depth=floats("height", "width", optional=True),
)
Resize = Struct(
    "Resize",
    n_channels=c_int64,
    from_height=c_int64,
    from_width=c_int64,
    height=c_int64,
    width=c_int64,
    picture=floats("from_height", "from_width", "n_channels"),
    resized=floats("height", "width", "n_channels"),
)
PhotoLoss = Struct(
    "PhotoLoss",
    n_rays=c_int64,
    knee=c_float,
    distortion_weight=c_float,
    color=floats("n_rays", 3),
    opacity=floats("n_rays"),
    distortion=floats("n_rays"),
    backgrounds=floats("n_rays", 3),
    targets=floats("n_rays", 3),
    pdf=floats("n_rays"),
    loss=floats(),
    errors=floats("n_rays"),
    gradients=floats(lambda args: 5 * args.n_rays),
)
DrawRays = Struct(
    "DrawRays",
    n_images=c_int64,
    n_pixels=c_int64,
    n_patches=c_int64,
    patch_stride=c_int64,
    n_rays=c_int64,
    seed=c_uint32,
    patch_size=c_int32,
    footprint=c_int32,
    error_scale=c_float,
    min_chance=c_float,
    cameras=floats("n_images", CAMERA_FLOATS),
    starts=longs("n_images", 2),
    pixels=octets("n_pixels", 4),
    errors=floats("n_patches"),
    origins=floats("n_rays", 3),
    directions=floats("n_rays", 3),
    jitter=floats("n_rays"),
    backgrounds=floats("n_rays", 3),
    targets=floats("n_rays", 3),
    pdf=floats("n_rays"),
    slots=longs("n_rays"),
    images=longs("n_rays"),
    places=floats("n_rays", 2),
)
NoteErrors = Struct(
    "NoteErrors",
    n_patches=c_int64,
    n_rays=c_int64,
    renewal=c_float,
    slots=longs("n_rays"),
    pdf=floats("n_rays"),
    ray_errors=floats("n_rays"),
    errors=floats("n_patches"),
    sums=floats(3),
)
