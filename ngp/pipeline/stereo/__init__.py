"""Multi-view stereo on thumbnails: where the surfaces are, before any training."""
