import collections
import os

# Test workers share one GPU, so none may take most of its memory.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
# The workers already fill the cores, and a BLAS's threads spin while they wait.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# Timing the candidates for each matrix product takes far longer than the tests.
os.environ["XLA_FLAGS"] = "--xla_gpu_autotune_level=0 " + os.environ.get("XLA_FLAGS", "")

import jax
import numpy as np
import pytest

import jaxops

jax.config.update("jax_num_cpu_devices", 4)
ON_GPU = jax.default_backend() == "gpu"


def pytest_configure(config):
    config.addinivalue_line("markers", "sweep: for the kernels; jnp runs it only with --sweep")
    config.addinivalue_line("markers", "long(keep=0): --quick runs only this many of its cases")


def pytest_addoption(parser):
    parser.addoption("--cases", type=int, help="run only this many cases of each test")
    parser.addoption("--sweep", action="store_true", help="run the kernels' sweeps on jnp too")
    parser.addoption("--quick", action="store_true", help="cut the tests marked long short")


def _is_sweep_of_jnp(item):
    if not item.get_closest_marker("sweep"):
        return False
    return item.callspec.params.get("backend", "cuda" if ON_GPU else "jnp") == "jnp"


def _thinned(items, most_cases):
    """`most_cases(item)` evenly spread cases of each test, or all where that is None."""
    by_test = collections.defaultdict(list)
    for item in items:
        by_test[item.path, item.originalname, most_cases(item)].append(item)
    chosen = {
        cases[i]
        for (*_, most), cases in by_test.items()
        for i in np.linspace(0, len(cases) - 1, len(cases) if most is None else most, dtype=int)
    }
    return [item for item in items if item in chosen]


def _quick_cases(item):
    marker = item.get_closest_marker("long")
    return marker and marker.kwargs.get("keep", 0)


@pytest.hookimpl(trylast=True)  # after -k
def pytest_collection_modifyitems(config, items):
    if not config.getoption("sweep"):
        items[:] = [item for item in items if not _is_sweep_of_jnp(item)]
    if config.getoption("quick"):
        items[:] = _thinned(items, _quick_cases)
    if most := config.getoption("cases"):
        items[:] = _thinned(items, lambda x: None if x.get_closest_marker("every_case") else most)


def pytest_report_header():
    return f"jax {jax.__version__} on {jax.devices()[0].device_kind}: {jaxops.active_backend()}"


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not ON_GPU:
        pytest.skip("needs a GPU")


@pytest.fixture(params=["cuda", "jnp"] if ON_GPU else ["jnp"])
def backend(request):
    """Each backend that this machine should have. On a GPU, missing kernels fail the test."""
    with jaxops.use_backend(request.param):
        yield request.param


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(autouse=True, scope="module")
def _release_compiled_programs():
    yield
    jax.clear_caches()
