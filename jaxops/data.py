"""From image files to batches on the devices. On a GPU, JPEGs are decoded there."""

from jaxops._src.data.decode import decode
from jaxops._src.data.files import read_image
from jaxops._src.data.folder import ImageFolder
from jaxops._src.data.loader import Loader
from jaxops._src.data.packing import pack

__all__ = ["ImageFolder", "Loader", "decode", "pack", "read_image"]
