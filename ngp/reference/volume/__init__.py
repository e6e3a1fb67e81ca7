"""The references of `ngp.ops.volume`."""
