"""`python -m jaxops`: versions, devices, whether the kernels are in use, and a self-check."""

import colorsys
import platform
import sys

import jax
import jaxlib.version
import numpy as np

import jaxops
from jaxops._src.backend import chosen_backend
from jaxops._src.extension import kernel_problem


def _kernel_status() -> str:
    if jaxops.active_backend() == "cuda":
        return "in use"
    if problem := kernel_problem():
        return f"not in use: {problem}"
    if chosen_backend() == "jnp":
        return "not in use: JAXOPS_BACKEND is jnp"
    return "built, but not in use: JAX is not on a CUDA device"


def _hue_error() -> float:
    pixels, delta = np.random.default_rng(0).random((1000, 3), np.float32), 0.3
    in_hsv = (colorsys.rgb_to_hsv(*pixel) for pixel in pixels.tolist())
    expected = np.array([colorsys.hsv_to_rgb((h + delta) % 1, s, v) for h, s, v in in_hsv])
    return float(abs(np.asarray(jaxops.adjust_hue(pixels, delta)) - expected).max())


def main() -> int:
    print(
        f"jaxops {jaxops.__version__}, jax {jax.__version__}, "
        f"jaxlib {jaxlib.version.__version__}, Python {platform.python_version()}"
    )
    print("devices:", ", ".join(f"{d} ({d.device_kind})" for d in jax.local_devices()))
    print(f"backend: {jaxops.active_backend()} (asked for {chosen_backend()})")
    print("CUDA kernels:", _kernel_status())
    try:
        error = _hue_error()
    except RuntimeError as failure:
        print(f"self-check: FAILED ({failure})")
        return 1
    passed = error < 1e-5
    print(f"self-check: {'passed' if passed else 'FAILED'} (hue is within {error:.1e} of colorsys)")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
