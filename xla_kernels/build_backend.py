"""The PEP 517 backend: scikit-build-core, once JAXOPS_CUDA has decided whether to compile."""

import importlib.util
import os
import re
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from scikit_build_core import build as scikit_build

Settings = dict[str, Any] | None

# A jaxlib refuses handlers built on newer headers than its own, so build on the oldest we support
# that has a wheel for this Python. Later Pythons get whichever jaxlib pip finds.
OLDEST_JAXLIB = [
    "jaxlib==0.10.2; python_version < '3.15'",
    "jaxlib==0.11.1; python_version == '3.15'",
    "jaxlib; python_version > '3.15'",
]
# The compiler's parts only work together when they come from one release.
PYPI_COMPILER = [
    f"nvidia-{part}==13.0.*"
    for part in ("cuda-nvcc", "cuda-runtime", "cuda-cccl", "cuda-crt", "nvvm")
]
DEFAULT_TOOLKIT = "/usr/local/cuda"
WAY_OUT = "Set JAXOPS_CUDA=off to install jaxops without its CUDA kernels."

build_sdist = scikit_build.build_sdist
get_requires_for_build_sdist = scikit_build.get_requires_for_build_sdist


def _names_a_compiler(given: Settings) -> bool:
    """Whether the user has told CMake which to use. It parses that, and stops if there is none."""
    variables = ("CMAKE_ARGS", "SKBUILD_CMAKE_ARGS", "SKBUILD_CMAKE_DEFINE")
    options = str([given, *map(os.environ.get, variables)])
    return bool(os.environ.get("CUDACXX") or re.search(r"CMAKE_CUDA_COMPILER\b", options))


def _installed_nvcc() -> str | None:
    toolkits = (os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), DEFAULT_TOOLKIT)
    places = ["nvcc", *(f"{toolkit}/bin/nvcc" for toolkit in toolkits if toolkit)]
    return next(filter(None, map(shutil.which, places)), None)


def _has_compiler(given: Settings) -> bool:
    return _names_a_compiler(given) or _installed_nvcc() is not None


def _jaxlib_requirements() -> list[str]:
    if not (folder := os.environ.get("JAXOPS_JAXLIB")):
        return OLDEST_JAXLIB
    if not (os.path.isabs(folder) and Path(folder, "include/xla/ffi").is_dir()):
        raise SystemExit(
            "jaxops: JAXOPS_JAXLIB must be the absolute path of an installed jaxlib package, "
            f"got {folder!r}"
        )
    return []


def _pypi_toolkit() -> Path:
    nvidia = importlib.util.find_spec("nvidia")
    for folder in (nvidia and nvidia.submodule_search_locations) or ():
        if Path(folder, "cu13/bin/nvcc").exists():
            return Path(folder, "cu13")
    raise SystemExit(
        f"jaxops: JAXOPS_CUDA=on, but there is no nvcc. Install {' '.join(PYPI_COMPILER)}, "
        f"or build with pip's isolation, which does that. {WAY_OUT}"
    )


def _compiles(given: Settings) -> bool:
    mode = os.environ.get("JAXOPS_CUDA") or "auto"
    if mode not in ("auto", "on", "off"):
        raise SystemExit(f"jaxops: JAXOPS_CUDA must be auto, on or off, got {mode!r}")
    return mode == "on" or (mode == "auto" and _has_compiler(given))


def _settings(given: Settings) -> dict[str, Any]:
    if not _compiles(given):
        return {"wheel.cmake": "false", "wheel.py-api": "py3", **(given or {})}
    if _names_a_compiler(given):
        defines = {}
    elif nvcc := _installed_nvcc():
        defines = {"CMAKE_CUDA_COMPILER": nvcc}
    else:
        toolkit = _pypi_toolkit()
        defines = {
            "CMAKE_CUDA_COMPILER": str(toolkit / "bin/nvcc"),
            "CMAKE_CUDA_FLAGS": f"-L{toolkit / 'lib'}",
        }
    return {f"cmake.define.{name}": value for name, value in defines.items()} | (given or {})


def get_requires_for_build_wheel(config_settings: Settings = None) -> list[str]:
    if not _compiles(config_settings):
        return []
    return [
        *scikit_build.get_requires_for_build_wheel(config_settings),
        "nanobind>=2.5",
        *_jaxlib_requirements(),
        *([] if _has_compiler(config_settings) else PYPI_COMPILER),
    ]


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
            if not _compiles(config_settings):
                raise
            raise SystemExit(
                "jaxops: the CUDA kernels did not build; the cause is above. They need Linux, "
                f"nvcc 12 or newer, and a C++17 compiler that nvcc supports. {WAY_OUT}"
            ) from failure

    return build


build_wheel = _building(scikit_build.build_wheel)
build_editable = _building(scikit_build.build_editable)
