"""The references of `ngp.ops.stereo`."""
