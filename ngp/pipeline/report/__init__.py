"""The page that says how good a run is, and why."""
