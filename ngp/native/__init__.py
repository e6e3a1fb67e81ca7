"""What every backend shares: the kernels' headers in `include/`, and what is derived from them."""
