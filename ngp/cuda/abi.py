"""Mirrors of the structs in kernels/abi.cuh, which explains their members."""

from ctypes import c_float, c_int32, c_int64

import torch

from ngp.native.abi import (
    CUBE,
    AdamRule,
    Field,
    Grid,
    Rays,
    RenderFrame,
    floats,
    longs,
    n_encoded,
    octets,
)
from ngp.native.inputs import N_CHANNELS, N_RAY_INPUTS
from ngp.native.marshal import Array, Struct
from ngp.native.mesh_abi import Raster, Rasterize, maybe_floats, maybe_ints

# As in kernels/records.cuh.
RAY_RECORD_FLOATS = 12
SAMPLE_RECORD_FLOATS = 20
COUNTERS_SHAPE = 9, 2

TableSums = Struct(
    "TableSums",
    n_floats=c_int64,
    n_halves=c_int64,
    floats=floats("n_floats"),
    halves=Array(torch.float16, "n_halves", optional=True),
    bound=floats(optional=True),
)
Scatter = Struct(
    "Scatter",
    grid=Grid,
    n_points=c_int64,
    points=floats("n_points", "grid.n_dims"),
    d_features=floats("n_points", n_encoded),
    sums=TableSums,
)
_moments = Array(torch.bfloat16, lambda args: args.sums.n_floats + args.sums.n_halves)
AdamScaled = Struct(
    "AdamScaled",
    rule=AdamRule,
    sums=TableSums,
    values=Array(torch.float16, *_moments.shape),
    means=_moments,
    squares=_moments,
)
Spread = Struct(
    "Spread", resolution=c_int32, stride=c_int32, source=octets(*CUBE), target=octets(*CUBE)
)

Records = Struct(
    "Records",
    n_rays=c_int64,
    capacity=c_int64,
    n_features=c_int32,
    rays=floats("n_rays", RAY_RECORD_FLOATS, optional=True),
    ray_inputs=floats("n_rays", N_RAY_INPUTS, optional=True),
    samples=floats("capacity", SAMPLE_RECORD_FLOATS, optional=True),
    features=floats("capacity", "n_features", optional=True),
    counters=longs(*COUNTERS_SHAPE),
)
TraceRays = Struct(
    "TraceRays",
    field=Field,
    rays=Rays,
    records=Records,
    color=floats("rays.n_rays", 3),
    opacity=floats("rays.n_rays"),
    depth=floats("rays.n_rays"),
    distortion=floats("rays.n_rays"),
)
TracePixels = Struct("TracePixels", frame=RenderFrame, records=Records)
Replay = Struct(
    "Replay",
    records=Records,
    step=c_float,
    min_gradient_density=c_float,
    d_color=floats("records.n_rays", 3),
    d_opacity=floats("records.n_rays"),
    d_depth=floats("records.n_rays"),
    d_distortion=floats("records.n_rays"),
    d_ray_inputs=floats("records.n_rays", N_RAY_INPUTS),
    n_samples=c_int64,
    points=floats("n_samples", 3),
    d_outputs=floats("n_samples", N_CHANNELS),
)

Bins = Struct(
    "Bins",
    raster=Raster,
    n_tiles=c_int64,
    n_entries=c_int64,
    ends=longs("n_tiles"),
    entries=maybe_ints("n_entries"),
)
RasterizeBins = Struct(
    "RasterizeBins", rasterize=Rasterize, bins=Bins, depths=maybe_floats("rasterize.n_fragments")
)
