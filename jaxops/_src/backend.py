"""Which implementation runs: the user's choice, and whether the CUDA kernels can be used."""

import functools
import os
import re
import warnings
from contextlib import AbstractContextManager
from types import ModuleType
from typing import Literal, cast, get_args

import jax
import jaxlib.version

Backend = Literal["auto", "cuda", "jnp"]

_REBUILD = "run `JAXOPS_CUDA=on pip install --force-reinstall --no-deps .` in jaxops's source"


def _checked(name: object, source: str) -> Backend:
    if name not in get_args(Backend):
        raise ValueError(f"{source} must be 'auto', 'cuda' or 'jnp', got {name!r}")
    return cast(Backend, name)


_choice = jax.make_user_context(
    _checked(os.environ.get("JAXOPS_BACKEND") or "auto", "JAXOPS_BACKEND")
)


def use_backend(backend: Backend) -> AbstractContextManager[None]:
    """Chooses the implementation of the ops called or traced in a `with` block, on this thread.

    The choice is part of `jax.jit`'s cache key. JAXOPS_BACKEND sets the default.

    Args:
        backend: "auto" runs the CUDA kernels where it can and jnp elsewhere. "cuda" raises
            RuntimeError where "auto" would run jnp. "jnp" lets XLA fuse ops with their neighbours.
    """
    return _choice(_checked(backend, "use_backend: backend"))


def chosen_backend() -> Backend:
    return _choice.value


def _release(version: str) -> tuple[int, ...]:
    return tuple(int(number) for number in re.findall(r"\d+", version)[:3])


def _load_kernels() -> ModuleType | str:
    """Registers the kernels with XLA, or says why it can't."""
    try:
        import _jaxops_kernels as kernels
    except ModuleNotFoundError:
        return f"they were not built. To build them, {_REBUILD}"
    except ImportError as error:
        return f"they failed to load ({error}). To rebuild them, {_REBUILD}"
    # An older jaxlib refuses the handlers, and may take its whole GPU backend down as it does.
    if _release(jaxlib.version.__version__) < _release(kernels.jaxlib_version):
        return (
            f"they need jaxlib {kernels.jaxlib_version} or newer, and this is "
            f"{jaxlib.version.__version__}. Upgrade JAX, or {_REBUILD}"
        )
    for name, handler in kernels.targets.items():
        jax.ffi.register_ffi_target(name, handler, platform="CUDA")
        jax.ffi.register_ffi_target_as_batch_partitionable(name)
    return kernels


_kernels = _load_kernels()


def _runs_on(architecture: str, capability: str) -> bool:
    """Whether code built for a CMake architecture ("80-real") runs on a card ("8.6")."""
    built = divmod(int(re.split(r"\D", architecture)[0]), 10)
    card = _release(capability)
    return built <= card and (built[0] == card[0] or not architecture.endswith("-real"))


def _local_capabilities() -> set[str]:
    try:
        return {device.compute_capability for device in jax.local_devices(backend="cuda")}
    except RuntimeError:  # No GPU here: the program is being lowered for another machine.
        return set()


@functools.cache
def kernel_problem() -> str | None:
    """Why this machine's GPUs can't run the kernels and what fixes it, or None if they can."""
    if isinstance(_kernels, str):
        return _kernels
    # CMake also takes words such as "native", which say nothing that we could check.
    architectures = [name for name in _kernels.architectures.split() if name[0].isdigit()]
    for capability in _local_capabilities():
        if _release(capability) < (8, 0):
            return f"they need compute capability 8.0 or newer, and this card has {capability}"
        if architectures and not any(_runs_on(name, capability) for name in architectures):
            return (
                f"they were built for {_kernels.architectures}, and this card has compute "
                f"capability {capability}. With CUDAARCHS=native set, {_REBUILD}"
            )
        needed, driver = _kernels.cuda_version // 1000, _kernels.driver_version() // 1000
        if driver < needed:
            return (
                f"they were built with CUDA {needed}, and the driver supports CUDA {driver}. "
                f"Upgrade the driver, or with CUDA {driver}'s nvcc on PATH {_REBUILD}"
            )
    return None


def active_backend() -> Literal["cuda", "jnp"]:
    """Which implementation ops run now, on JAX's default platform."""
    on_cuda = jax.default_backend() == "gpu" and bool(_local_capabilities())
    return "cuda" if on_cuda and chosen_backend() != "jnp" and not kernel_problem() else "jnp"


@functools.cache
def _warn_once(problem: str) -> None:
    warnings.warn(
        f"jaxops runs jnp on the GPU, because its CUDA kernels can't be used: {problem}. "
        "JAXOPS_BACKEND=jnp silences this.",
        RuntimeWarning,
        stacklevel=1,
    )


def lowers_to_kernel(target: str, backend: Backend, *, on_cuda: bool) -> bool:
    """Whether to call the kernel `target`. Where jnp is not what was asked for, warns or raises."""
    if backend == "jnp" or (backend == "auto" and not on_cuda):
        return False
    problem = kernel_problem() if on_cuda else "this program is not for a CUDA device"
    if problem is None and target not in cast(ModuleType, _kernels).targets:
        problem = f"they were built from another version of jaxops. To rebuild them, {_REBUILD}"
    if problem is None:
        return True
    if backend == "cuda":
        raise RuntimeError(f"{target}: the backend is 'cuda', but its kernels can't run: {problem}")
    _warn_once(problem)
    return False
