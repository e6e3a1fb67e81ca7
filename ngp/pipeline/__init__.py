"""Whole jobs: training a scene, storing it, scoring it and rendering it along a path."""
