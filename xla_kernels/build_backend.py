"""The PEP 517 backend: scikit-build-core, once JAXOPS_CUDA has decided whether to compile."""

import importlib.util
import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from scikit_build_core import build as scikit_build

Settings = dict[str, Any] | None

# A jaxlib refuses handlers built on newer headers than its own, so build on the oldest we support.
KERNEL_REQUIREMENTS = ["jaxlib==0.10.2", "nanobind>=2.5"]
# The compiler's parts only work together when they come from one release.
PYPI_COMPILER = [
    f"nvidia-{part}==13.0.*"
    for part in ("cuda-nvcc", "cuda-runtime", "cuda-cccl", "cuda-crt", "nvvm")
]
WAY_OUT = "Set JAXOPS_CUDA=off to install jaxops without its CUDA kernels."

build_sdist = scikit_build.build_sdist
get_requires_for_build_sdist = scikit_build.get_requires_for_build_sdist


def _installed_nvcc() -> str | None:
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))
    return shutil.which(os.environ.get("CUDACXX", "nvcc")) or shutil.which(toolkit / "bin/nvcc")


def _pypi_toolkit() -> Path:
    nvidia = importlib.util.find_spec("nvidia")
    for folder in (nvidia and nvidia.submodule_search_locations) or ():
        if Path(folder, "cu13/bin/nvcc").exists():
            return Path(folder, "cu13")
    raise SystemExit(
        f"jaxops: JAXOPS_CUDA=on, but there is no nvcc. Install {' '.join(PYPI_COMPILER)}, "
        f"or build with pip's isolation, which does that. {WAY_OUT}"
    )


def _compiles() -> bool:
    mode = os.environ.get("JAXOPS_CUDA") or "auto"
    if mode not in ("auto", "on", "off"):
        raise SystemExit(f"jaxops: JAXOPS_CUDA must be auto, on or off, got {mode!r}")
    return mode == "on" or (mode == "auto" and _installed_nvcc() is not None)


def _settings(given: Settings) -> dict[str, Any]:
    if not _compiles():
        return {"wheel.cmake": "false", "wheel.py-api": "py3", **(given or {})}
    if nvcc := _installed_nvcc():
        defines = {"CMAKE_CUDA_COMPILER": nvcc}
    else:
        toolkit = _pypi_toolkit()
        defines = {
            "CMAKE_CUDA_COMPILER": str(toolkit / "bin/nvcc"),
            "CMAKE_CUDA_FLAGS": f"-L{toolkit / 'lib'}",
        }
    return {f"cmake.define.{name}": value for name, value in defines.items()} | (given or {})


def get_requires_for_build_wheel(config_settings: Settings = None) -> list[str]:
    if not _compiles():
        return []
    compiler = [] if _installed_nvcc() else PYPI_COMPILER
    return (
        scikit_build.get_requires_for_build_wheel(config_settings) + KERNEL_REQUIREMENTS + compiler
    )


get_requires_for_build_editable = get_requires_for_build_wheel


def _building(hook: Callable[..., str]) -> Callable[..., str]:
    def build(
        wheel_directory: str,
        config_settings: Settings = None,
        metadata_directory: str | None = None,
    ) -> str:
        settings = _settings(config_settings)
        try:
            return hook(wheel_directory, settings, metadata_directory)
        except SystemExit as failure:
            if not _compiles():
                raise
            raise SystemExit(
                "jaxops: the CUDA kernels did not build; the cause is above. They need Linux, "
                f"nvcc 12 or newer, and a C++17 compiler that nvcc supports. {WAY_OUT}"
            ) from failure

    return build


build_wheel = _building(scikit_build.build_wheel)
build_editable = _building(scikit_build.build_editable)
