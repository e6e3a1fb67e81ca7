"""From rays to samples and pictures."""
