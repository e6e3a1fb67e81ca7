"""Camera paths, and rendering them to frames or a video."""
