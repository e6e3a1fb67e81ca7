"""Neural fields, built from the modules of `ngp.nn` and `ngp.volume`."""

from ngp.fields.image import ImageField
from ngp.fields.mesh_distance import MeshDistance
from ngp.fields.radiance import FieldConfig, RadianceField
from ngp.fields.sdf import SignedDistanceField, sphere_trace

__all__ = [
    "FieldConfig",
    "ImageField",
    "MeshDistance",
    "RadianceField",
    "SignedDistanceField",
    "sphere_trace",
]
