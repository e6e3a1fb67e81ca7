"""Drawing rays, scoring them, and Adam."""
