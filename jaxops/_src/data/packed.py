"""Files as arrays: a header for each, and their records. record.h describes those."""

import dataclasses
import json
from typing import Any, NamedTuple

import jax
import numpy as np

UNREADABLE, PIXELS, JPEG = range(3)
MAX_FILE_SIDE = 2**24
MAX_WORDS = 2**31 - 1  # in a shard
WORD_BYTES = 4


class Header(NamedTuple):
    """One file's int32, or with `of`, an array of each for several files."""

    kind: Any = UNREADABLE
    begin: Any = 0
    words: Any = 0
    height: Any = 0
    width: Any = 0
    orientation: Any = 1
    components: Any = 0
    across: Any = 0
    down: Any = 0
    interval_mcus: Any = 0
    stream_words: Any = 0
    pieces: Any = 0
    has_one_code: Any = 0

    @classmethod
    def of(cls, headers: Any) -> "Header":
        return cls(*(headers[..., i] for i in range(len(cls._fields))))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Packed:
    """What `pack` gives and `decode` takes. It is no storage format, and may change.

    Attributes:
        words: uint32 `[shards, capacity / 4]`.
        headers: int32 `[shards, files in a shard, fields]`.
        may_hold_jpegs: False if it was packed without kernels, and so holds only pixels.
    """

    words: Any
    headers: Any
    channels: int = dataclasses.field(metadata={"static": True})
    may_hold_jpegs: bool = dataclasses.field(metadata={"static": True})


jax.export.register_pytree_node_serialization(
    Packed,
    serialized_name="jaxops.data.Packed",
    serialize_auxdata=lambda static: json.dumps(static).encode(),
    deserialize_auxdata=lambda stored: tuple(json.loads(stored)),
)


def new_headers(count: int) -> np.ndarray:
    return np.zeros((count, len(Header._fields)), np.int32)


def words_for(pixels: np.ndarray) -> int:
    return -(-pixels.size // WORD_BYTES)


def put_pixels(pixels: np.ndarray, words: np.ndarray, begin: int) -> Header:
    """Writes their record at `begin`."""
    height, width, channels = pixels.shape
    words[begin:].view(np.uint8)[: pixels.size] = pixels.ravel()
    return Header(PIXELS, begin, words_for(pixels), height, width, components=channels)
