"""Takes a shard's packed files to its GPU, and decodes them there."""

import collections
import contextlib
import ctypes
import functools
import threading
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.sharding import make_single_device_sharding

from jaxops._src.backend import use_backend
from jaxops._src.data.decode import decode
from jaxops._src.data.packed import MAX_WORDS, WORD_BYTES, Header, Packed

# Each capacity compiles, and all of it is uploaded, so there are a few for each doubling.
_STEPS_IN_DOUBLING, _LEAST_WORDS, _SPARE = 8, 2**14, 1.03
_NEEDS_KEPT = 64


class Buffer:
    """Pinned memory, which the card reads with no copy on the host."""

    def __init__(self, capacity: int, device: Any) -> None:
        pinned = make_single_device_sharding(device, memory_kind="pinned_host")
        # No one else ever sees this array, so it may be written to.
        self._array = jax.block_until_ready(
            jax.device_put(np.zeros((1, capacity), np.uint32), pinned)
        )
        memory = (ctypes.c_uint32 * capacity).from_address(self._array.unsafe_buffer_pointer())
        self.words, self._device = np.frombuffer(memory, np.uint32), device

    def uploaded(self) -> Array:
        on_card = make_single_device_sharding(self._device, memory_kind="device")
        # Launched any sooner, decoding would hold up the steps behind it until the upload is done.
        return jax.block_until_ready(jax.device_put(self._array, on_card))


class Uploader:
    """For one device and any number of threads. Its buffers suit the last few batches."""

    def __init__(
        self, device: Any, size: tuple[int, int], channels: int, is_committed: bool
    ) -> None:
        self._device, self._size, self._channels = device, size, channels
        self._is_committed = is_committed
        self._needs = collections.deque([0], _NEEDS_KEPT)
        self._capacity = _LEAST_WORDS
        self._free: list[Buffer] = []
        self._lock = threading.Lock()

    def note_need(self, words: int) -> None:
        if words > MAX_WORDS // 2:
            raise ValueError(
                f"Loader: a device's files may take {MAX_WORDS // 2 * WORD_BYTES} bytes in a "
                f"batch, got {words * WORD_BYTES}. Use smaller batches."
            )
        with self._lock:
            self._needs.append(words)
            most = max(self._needs)
            if most > self._capacity or most < self._capacity / 2:
                wanted = max(int(most * _SPARE), _LEAST_WORDS)
                step = 2 ** (wanted.bit_length() - 1) // _STEPS_IN_DOUBLING
                self._capacity = -(-wanted // step) * step

    @contextlib.contextmanager
    def buffer(self) -> Iterator[Buffer]:
        with self._lock:
            self._free = [x for x in self._free if len(x.words) == self._capacity]
            free, capacity = self._free.pop() if self._free else None, self._capacity
        yield (buffer := free or Buffer(capacity, self._device))
        with self._lock:
            self._free.append(buffer)

    def decoded(self, buffer: Buffer, headers: np.ndarray) -> tuple[Array, np.ndarray]:
        """The images, and their `ok` on the host."""
        shapes = len(buffer.words), len(headers), self._size, self._channels
        with _compiling:
            compiled = _compiled(self._device, self._is_committed, *shapes)
        images, _, ok = compiled(Packed(buffer.uploaded(), headers[None], self._channels, True))
        return images, np.asarray(ok)


_compiling = threading.Lock()  # or every thread would compile the same program


@functools.lru_cache(256)
def _compiled(
    device: Any, is_committed: bool, capacity: int, files: int, size: tuple[int, int], channels: int
) -> Any:
    """Compiled ahead, its results are committed only if these shapes are, whatever it gets."""
    sharding = make_single_device_sharding(device) if is_committed else None
    words = jax.ShapeDtypeStruct((1, capacity), np.uint32, sharding=sharding)
    headers = jax.ShapeDtypeStruct((1, files, len(Header._fields)), np.int32, sharding=sharding)
    with use_backend("auto"), jax.default_device(device):
        return (
            jax.jit(decode, static_argnums=1)
            .lower(Packed(words, headers, channels, True), size)
            .compile()
        )
