"""Gaussian splats in files: PLY, SPZ, and a web page that draws them."""
