"""The references of `ngp.ops.raster`."""
