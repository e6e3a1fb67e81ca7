"""From photos to depth."""
