"""Gradient compression: libnd4j's two wire formats, and data-parallel training that uses them."""

from jaxops._src.compression.bitmap import decode_bitmap, encode_bitmap
from jaxops._src.compression.codecs import Bitmap, Threshold
from jaxops._src.compression.data_parallel import DataParallel, DataParallelState
from jaxops._src.compression.message import Encoded
from jaxops._src.compression.threshold import decode_threshold, encode_threshold

__all__ = [
    "Bitmap",
    "DataParallel",
    "DataParallelState",
    "Encoded",
    "Threshold",
    "decode_bitmap",
    "decode_threshold",
    "encode_bitmap",
    "encode_threshold",
]

# Pickles then name this module, and don't depend on where the code is.
for _class in (Bitmap, DataParallelState, Encoded, Threshold):
    _class.__module__ = __name__
