"""Volume rendering in parts: an occupancy grid, a marcher and compositing.

Rays are in the normalised frame of `ngp.Bounds`, where the subject fills [-1, 1]^3. Points to be
looked up in a field are in the unit cube, with any contraction already applied.
"""

from ngp.native.inputs import Sampling
from ngp.volume.composite import Composited, composite
from ngp.volume.march import Samples, march
from ngp.volume.occupancy import OccupancyGrid

__all__ = ["Composited", "OccupancyGrid", "Samples", "Sampling", "composite", "march"]
