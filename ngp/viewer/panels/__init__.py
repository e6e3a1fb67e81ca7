"""The page's panels, one a file."""
