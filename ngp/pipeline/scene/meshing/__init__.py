"""From a trained scene to a textured mesh."""
