"""The header of a safetensors file, for models that are too large to build first."""

import json
import struct
from collections.abc import Iterable


def header_of(tensors: Iterable[tuple[str, str, list[int], int]]) -> tuple[bytes, int]:
    """From each tensor's name, type, shape and bytes: the file's start, and its data's size."""
    header, end = {}, 0
    for name, dtype, shape, size in tensors:
        start, end = end, end + size
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    return struct.pack("<Q", len(text)) + text, end
