"""Structure from motion: camera poses for photos or a video."""
