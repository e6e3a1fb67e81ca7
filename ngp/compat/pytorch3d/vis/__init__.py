"""pytorch3d.vis. Matplotlib and Plotly are imported only by the functions that draw."""

from ngp.compat.pytorch3d.vis.plotly_vis import (
    get_camera_wireframe,
    plot_batch_individually,
    plot_scene,
)
from ngp.compat.pytorch3d.vis.texture_vis import texturesuv_image_matplotlib, texturesuv_image_PIL

__all__ = [
    "get_camera_wireframe",
    "plot_batch_individually",
    "plot_scene",
    "texturesuv_image_PIL",
    "texturesuv_image_matplotlib",
]
