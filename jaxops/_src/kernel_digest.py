"""Which kernels this package's Python was written for, as a digest of their sources.

The build runs this file where there is no JAX, so it imports only the standard library.
"""

import hashlib
from pathlib import Path


def digest_of(sources: Path) -> str:
    """The same for the same C++ and CUDA files, wherever their folder is."""
    digest = hashlib.sha256()
    for path in sorted(sources.rglob("[!.]*")):
        if path.suffix in (".cc", ".h", ".cu", ".cuh"):
            digest.update(path.relative_to(sources).as_posix().encode())
            digest.update(hashlib.sha256(path.read_bytes()).digest())
    return digest.hexdigest()


def expected_digest(package: Path = Path(__file__).parents[1]) -> str:
    """A wheel with kernels carries it. A checkout has the sources beside the package."""
    carried = package / "_src" / "kernel_digest.txt"
    if carried.exists():
        return carried.read_text()
    return digest_of(package.resolve().parent / "xla_kernels")
