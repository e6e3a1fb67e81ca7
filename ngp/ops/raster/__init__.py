"""From triangles to pictures."""
