"""nerfacc's interface to `ngp.volume`, under the original's module paths.

Of R rays, S samples are packed as [S] and sorted by ray. `ray_indices` [S] or `packed_info` [R, 2],
a start and a count, say which ray has which. With neither, tensors are dense: [R, n].
"""

from ngp.compat.nerfacc import cameras
from ngp.compat.nerfacc.data_specs import RayIntervals, RaySamples
from ngp.compat.nerfacc.estimators.occ_grid import OccGridEstimator
from ngp.compat.nerfacc.estimators.prop_net import PropNetEstimator, get_proposal_requires_grad_fn
from ngp.compat.nerfacc.grid import ray_aabb_intersect, traverse_grids
from ngp.compat.nerfacc.losses import distortion
from ngp.compat.nerfacc.pack import pack_info
from ngp.compat.nerfacc.pdf import importance_sampling, searchsorted
from ngp.compat.nerfacc.scan import exclusive_prod, exclusive_sum, inclusive_prod, inclusive_sum
from ngp.compat.nerfacc.volrend import (
    accumulate_along_rays,
    render_transmittance_from_alpha,
    render_transmittance_from_density,
    render_visibility_from_alpha,
    render_visibility_from_density,
    render_weight_from_alpha,
    render_weight_from_density,
    rendering,
)

__version__ = "0.5.3"  # the release whose interface this is

__all__ = [
    "OccGridEstimator",
    "PropNetEstimator",
    "RayIntervals",
    "RaySamples",
    "accumulate_along_rays",
    "cameras",
    "distortion",
    "exclusive_prod",
    "exclusive_sum",
    "get_proposal_requires_grad_fn",
    "importance_sampling",
    "inclusive_prod",
    "inclusive_sum",
    "pack_info",
    "ray_aabb_intersect",
    "render_transmittance_from_alpha",
    "render_transmittance_from_density",
    "render_visibility_from_alpha",
    "render_visibility_from_density",
    "render_weight_from_alpha",
    "render_weight_from_density",
    "rendering",
    "searchsorted",
    "traverse_grids",
]
