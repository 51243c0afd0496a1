"""Safetensors files as tensors that cost no memory, and the way back from a tensor to its file.

A framework's loader renames, ties and converts these tensors as it likes. Afterwards, a parameter
that still points into a mapping is known to be those bytes of that file.
"""

import functools
import mmap
import os
import re
from typing import Any

import torch

from libpager._errors import UnsupportedError
from libpager._model import Model, TensorInfo

# Without it, Linux refuses a private mapping larger than RAM. Older Pythons lack the name.
_MAP_NORESERVE = getattr(mmap, "MAP_NORESERVE", 0x4000)

_DTYPES = {
    "BOOL": torch.bool,
    "U8": torch.uint8,
    "U16": torch.uint16,
    "U32": torch.uint32,
    "U64": torch.uint64,
    "I8": torch.int8,
    "I16": torch.int16,
    "I32": torch.int32,
    "I64": torch.int64,
    "F8_E4M3": torch.float8_e4m3fn,
    "F8_E5M2": torch.float8_e5m2,
    "BF16": torch.bfloat16,
    "F16": torch.float16,
    "F32": torch.float32,
    "F64": torch.float64,
    "C64": torch.complex64,
}


class MappedFile:
    """One file, with the part of safetensors.safe_open's interface that loaders use."""

    def __init__(self, path: str, tensors: list[TensorInfo]) -> None:
        self.path = path
        self._tensors = {tensor.name: tensor for tensor in tensors}
        # Private and writable, so that a loader's edit in place neither faults nor hits the file.
        with open(path, "rb") as file:
            self._mapping = mmap.mmap(file.fileno(), 0, flags=mmap.MAP_PRIVATE | _MAP_NORESERVE)
        self.address = torch.frombuffer(self._mapping, dtype=torch.uint8).data_ptr()
        self.size = len(self._mapping)

    def __enter__(self) -> "MappedFile":
        return self

    def __exit__(self, *exception: object) -> None:
        """The mapping stays until the last tensor over it is gone."""

    def keys(self) -> list[str]:
        return sorted(self._tensors)

    def get_slice(self, name: str) -> "_Slice":
        return _Slice(self, self._tensors[name])

    def get_tensor(self, name: str) -> torch.Tensor:
        info = self._tensors[name]
        dtype = _DTYPES.get(info.dtype)
        if dtype is None:
            raise UnsupportedError(f"{self.path}: cannot load {name}, whose dtype is {info.dtype}")
        if info.bytes == 0:
            return torch.empty(info.shape, dtype=dtype)
        count = info.bytes // dtype.itemsize
        flat = torch.frombuffer(self._mapping, dtype=dtype, count=count, offset=info.offset)
        return flat.view(info.shape)

    def matches_file(self, offset: int, size: int) -> bool:
        """Whether these bytes of the mapping are still the file's."""
        chunk = 16 << 20
        with open(self.path, "rb") as file:
            for start in range(offset, offset + size, chunk):
                end = min(start + chunk, offset + size)
                if os.pread(file.fileno(), end - start, start) != self._mapping[start:end]:
                    return False
        return True


class _Slice:
    def __init__(self, file: MappedFile, info: TensorInfo) -> None:
        self._file = file
        self._info = info

    def get_dtype(self) -> str:
        return self._info.dtype

    def get_shape(self) -> list[int]:
        return list(self._info.shape)

    def __getitem__(self, index: Any) -> torch.Tensor:
        tensor = self._file.get_tensor(self._info.name)
        return tensor if index is ... else tensor[index]


class Checkpoint:
    """The files that one load opens."""

    def __init__(self) -> None:
        self._files: dict[str, MappedFile] = {}
        self._headers: dict[str, list[TensorInfo]] = {}
        self._edited: set[int] | None = None

    def open(self, path: str | os.PathLike[str]) -> MappedFile:
        path = os.path.abspath(path)
        if path not in self._files:
            self._files[path] = MappedFile(path, self._header(path))
        return self._files[path]

    def _header(self, path: str) -> list[TensorInfo]:
        real_path = functools.cache(os.path.realpath)
        if real_path(path) not in self._headers:
            # Opening one shard reads the headers of all of them.
            found: dict[str, list[TensorInfo]] = {real_path(path): []}
            for tensor in Model(path).tensors:
                found.setdefault(real_path(tensor.path), []).append(tensor)
            self._headers |= found
        return self._headers[real_path(path)]

    def locate(self, address: int, size: int) -> tuple[str, int] | None:
        """The path and offset of the file's bytes that this memory shows. Call it after loading."""
        if self._edited is None:
            self._edited = _edited_mappings({file.address for file in self._files.values()})
        for file in self._files.values():
            offset = address - file.address
            if 0 <= offset <= file.size - size:
                intact = file.address not in self._edited or file.matches_file(offset, size)
                return (file.path, offset) if intact else None
        return None


def _edited_mappings(addresses: set[int]) -> set[int]:
    """Those that may have been written to. Version counters would miss a write through `.data`."""
    unseen = set(addresses)
    edited = set()
    header = re.compile(rb"([0-9a-f]+)-")
    start = 0
    try:
        with open("/proc/self/smaps", "rb") as lines:
            for line in lines:
                if match := header.match(line):
                    start = int(match[1], 16)
                    if not unseen:
                        break  # The kernel walks the pages of each mapping that is read.
                elif start in addresses and line.startswith((b"Anonymous:", b"Swap:")):
                    unseen.discard(start)
                    if int(line.split()[1]) > 0:
                        edited.add(start)
    except OSError:
        return addresses
    return edited | unseen
