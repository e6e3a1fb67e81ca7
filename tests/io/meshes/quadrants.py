"""A texture of four colours on the unit square, which shows how a reader has placed it."""

import numpy as np
from PIL import Image

import ngp

RED, GREEN, BLUE, YELLOW = [255, 0, 0], [0, 255, 0], [0, 0, 255], [255, 255, 0]
UPRIGHT = [RED, GREEN, BLUE, YELLOW]
QUADRANTS = Image.fromarray(np.uint8(UPRIGHT).reshape(2, 2, 3).repeat(16, 0).repeat(16, 1))
SQUARE = np.float32([[0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0]])


def shown(path):
    """The colours near the square's top left, top right, bottom left and bottom right."""
    camera = ngp.Cameras.look_at(
        [0.5, 0.5, 2], [0.5, 0.5, 0], [0, 1, 0], width=8, height=8, fov_y_degrees=28
    )
    picture = ngp.mesh.render(ngp.io.read_mesh(path), camera, shading="unlit")[0, ..., :3]
    return (picture[1::5, 1::5].flatten(0, 1) * 255).round().int().tolist()
