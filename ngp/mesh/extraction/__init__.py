"""The tools that make a textured mesh: depth fusion, marching cubes, cleaning, baking."""
