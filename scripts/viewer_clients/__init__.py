"""Two visitors of the viewer, for its tests and its benchmark: a bare tab, and Chromium."""
