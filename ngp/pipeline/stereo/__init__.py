"""Multi-view stereo: on thumbnails before training, and on the photos for a mesh."""
