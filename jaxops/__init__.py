"""JAX primitives that run CUDA kernels on a GPU, and jnp everywhere else."""

from jaxops._src.backend import active_backend, use_backend
from jaxops._src.color.ops import (
    adjust_brightness,
    adjust_contrast,
    adjust_gamma,
    adjust_hue,
    adjust_saturation,
    color_jitter,
    hsv_to_rgb,
    normalize,
    rgb_to_grayscale,
    rgb_to_hsv,
    solarize,
)

__version__ = "0.1.0"

__all__ = [
    "active_backend",
    "adjust_brightness",
    "adjust_contrast",
    "adjust_gamma",
    "adjust_hue",
    "adjust_saturation",
    "color_jitter",
    "hsv_to_rgb",
    "normalize",
    "rgb_to_grayscale",
    "rgb_to_hsv",
    "solarize",
    "use_backend",
]
