"""OBJ, PLY and glTF files."""
