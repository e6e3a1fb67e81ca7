"""Volume rendering in parts: an occupancy grid, a marcher and compositing.

Rays are in the normalised frame of `ngp.Bounds`, where the subject fills [-1, 1]^3. Points to be
looked up in a field are in the unit cube, with any contraction already applied.
`traverse` and `OccupancyCascade` instead work in whatever frame their boxes are in.
"""

from ngp.native.inputs import Sampling
from ngp.native.training import RayBatch
from ngp.volume.cascade import OccupancyCascade
from ngp.volume.composite import Composited, composite, composite_alphas, render
from ngp.volume.march import Samples, march
from ngp.volume.occupancy import OccupancyGrid
from ngp.volume.resample import proposal_loss, resample
from ngp.volume.scan import attenuate, offsets_of, product_before, sum_before
from ngp.volume.traverse import Intervals, intersect_boxes, traverse

__all__ = [
    "Composited",
    "Intervals",
    "OccupancyCascade",
    "OccupancyGrid",
    "RayBatch",
    "Samples",
    "Sampling",
    "attenuate",
    "composite",
    "composite_alphas",
    "intersect_boxes",
    "march",
    "offsets_of",
    "product_before",
    "proposal_loss",
    "render",
    "resample",
    "sum_before",
    "traverse",
]
