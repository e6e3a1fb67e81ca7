"""The references of `ngp.ops.training`."""
