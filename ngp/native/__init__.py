"""What every backend shares: the kernels' inputs, their binary form, and maths in `include/`."""
