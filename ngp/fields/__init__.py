"""Neural fields, built from the modules of `ngp.nn` and `ngp.volume`."""

from ngp.fields.radiance import FieldConfig, RadianceField

__all__ = ["FieldConfig", "RadianceField"]
