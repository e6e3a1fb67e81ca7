"""The differentiable mesh renderer: projection, rasterizing, shading and blending."""
