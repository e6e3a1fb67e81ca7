"""From a trained field and its photos to Gaussian splats."""
