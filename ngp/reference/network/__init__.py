"""The references of `ngp.ops.network`."""
