"""Gives every tensor a place in a file, since files are what the pager copies from fastest.

A loader renames, ties and converts mapped tensors as it likes. Afterwards, one that still points
into a mapping is known to be those bytes of that file. The others move to files in RAM.
"""

import bisect
import contextlib
import ctypes
import itertools
import mmap
import os
import re
import stat
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import torch

# Without it, Linux refuses a private mapping larger than RAM. Older Pythons lack the name.
_MAP_NORESERVE = getattr(mmap, "MAP_NORESERVE", 0x4000)
_ALIGNMENT = 512  # As in a vbar, so that neighbours go in one copy.
_CHUNK = 16 << 20
_MOST_FILES = 8
_SMALLEST_FILE = 32 << 20

# CPU kernels split their sums by the alignment of their operands, up to a vector register's width.
CPU_ALIGNMENT = 64


class Extent(NamedTuple):
    path: bytes
    offset: int
    stamp: tuple[int, ...] | None
    """Tells the model file from a later one at its path. None for a file in RAM."""


class _Mapping(NamedTuple):
    start: int
    end: int
    offset: int
    inode: int
    path: bytes


def map_privately(descriptor: int) -> mmap.mmap:
    """Writable, so that an edit in place neither faults nor reaches the file."""
    return mmap.mmap(descriptor, 0, flags=mmap.MAP_PRIVATE | _MAP_NORESERVE)


def map_again(path: bytes, stamp: tuple[int, ...] | None) -> mmap.mmap | None:
    """Nothing unless the model file of an extent is still at its path, unchanged."""
    if stamp is None:
        return None
    try:
        with open(path, "rb") as file:
            return (
                map_privately(file.fileno()) if stamp_of(os.fstat(file.fileno())) == stamp else None
            )
    except OSError:
        return None


def is_dense(tensor: torch.Tensor) -> bool:
    """Whether its elements fill its bytes, in some order of the dimensions."""
    order = sorted(range(tensor.dim()), key=tensor.stride, reverse=True)
    return tensor.permute(order).is_contiguous()


@contextlib.contextmanager
def backed_by_files(tensors: list[torch.Tensor]) -> Iterator[list[Extent]]:
    """Each tensor's extent, whose path holds within the context. They must be dense.

    A tensor on the CPU that is moved gives up its memory at once, and shows its new place instead.
    """
    found = _locate(tensors)
    homeless = [tensor for tensor, extent in zip(tensors, found, strict=True) if extent is None]
    groups = _split(homeless)
    for device in {tensor.device for tensor in homeless if tensor.is_cuda}:
        torch.cuda.current_stream(device).synchronize()  # The threads have other current streams.
    with contextlib.ExitStack() as stack:
        files = [os.memfd_create("libpager-weights") for _ in groups]
        for file in files:
            stack.callback(os.close, file)
        with ThreadPoolExecutor(_MOST_FILES) as pool:
            moved = itertools.chain(*pool.map(_move_all, groups, files))
        yield [extent or next(moved) for extent in found]


def _split(tensors: list[torch.Tensor]) -> list[list[torch.Tensor]]:
    """Into runs for several files, since Linux writes to each on one core at a time."""
    share = max(sum(tensor.nbytes for tensor in tensors) // _MOST_FILES + 1, _SMALLEST_FILE)
    groups: dict[int, list[torch.Tensor]] = {}
    start = 0
    for tensor in tensors:
        groups.setdefault(start // share, []).append(tensor)
        start += tensor.nbytes
    return list(groups.values())


def _move_all(tensors: list[torch.Tensor], descriptor: int) -> list[Extent]:
    extents, end = [], 0
    for tensor in tensors:
        misalignment = tensor.data_ptr() % CPU_ALIGNMENT if tensor.is_cpu else 0
        offset = -(-end // _ALIGNMENT) * _ALIGNMENT + misalignment
        extents.append(Extent(b"/proc/self/fd/%d" % descriptor, offset, None))
        end = offset + tensor.nbytes
    os.ftruncate(descriptor, end)
    mapping = map_privately(descriptor)
    for tensor, extent in zip(tensors, extents, strict=True):
        _move(tensor, descriptor, mapping, extent.offset)
    return extents


def _move(tensor: torch.Tensor, descriptor: int, mapping: mmap.mmap, offset: int) -> None:
    on_cpu = tensor.detach().cpu()
    rest = _bytes_at(on_cpu.data_ptr(), on_cpu.nbytes)
    while rest:
        rest = rest[os.pwrite(descriptor, rest, offset + on_cpu.nbytes - len(rest)) :]
    if tensor.is_cpu:
        with torch.inference_mode(tensor.is_inference()):  # It cannot take data of the other kind.
            flat = torch.frombuffer(mapping, dtype=torch.uint8, count=tensor.nbytes, offset=offset)
            tensor.data = flat.view(tensor.dtype).as_strided(tensor.shape, tensor.stride())


def _bytes_at(address: int, size: int) -> memoryview:
    return memoryview((ctypes.c_ubyte * size).from_address(address)).cast("B")


def _locate(tensors: list[torch.Tensor]) -> list[Extent | None]:
    mappings = _private_file_mappings()
    starts = [mapping.start for mapping in mappings]

    def mapping_of(tensor: torch.Tensor) -> _Mapping | None:
        index = bisect.bisect(starts, tensor.data_ptr()) - 1 if tensor.is_cpu else -1
        inside = index >= 0 and tensor.data_ptr() + tensor.nbytes <= mappings[index].end
        return mappings[index] if inside else None

    holders = [mapping_of(tensor) for tensor in tensors]
    stamps = {mapping: _stamp_if_still_there(mapping) for mapping in set(holders) if mapping}
    edited = _edited_mappings({mapping.start for mapping, stamp in stamps.items() if stamp})

    def extent_of(tensor: torch.Tensor, mapping: _Mapping | None) -> Extent | None:
        if mapping is None or stamps[mapping] is None:
            return None
        offset = mapping.offset + tensor.data_ptr() - mapping.start
        extent = Extent(mapping.path, offset, stamps[mapping])
        return extent if mapping.start not in edited or _matches_file(tensor, extent) else None

    return list(map(extent_of, tensors, holders))


def _private_file_mappings() -> list[_Mapping]:
    """A shared one is left out: it can be written to without the file's date changing."""
    line = re.compile(rb"^([0-9a-f]+)-([0-9a-f]+) ...p ([0-9a-f]+) \S+ (\d+) +(/.*)$", re.MULTILINE)
    with open("/proc/self/maps", "rb") as maps:
        return [
            _Mapping(int(start, 16), int(end, 16), int(offset, 16), int(inode), path)
            for start, end, offset, inode, path in line.findall(maps.read())
        ]


def stamp_of(status: os.stat_result) -> tuple[int, ...]:
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns


def _stamp_if_still_there(mapping: _Mapping) -> tuple[int, ...] | None:
    try:
        status = os.stat(mapping.path)
    except OSError:
        return None
    # An overlay file system puts its layer's number in the high bits.
    is_same = (status.st_ino ^ mapping.inode) & 0xFFFF_FFFF == 0
    return stamp_of(status) if is_same and stat.S_ISREG(status.st_mode) else None


def _matches_file(tensor: torch.Tensor, extent: Extent) -> bool:
    memory = _bytes_at(tensor.data_ptr(), tensor.nbytes)
    with open(extent.path, "rb") as file:
        file.seek(extent.offset)
        chunks = (memory[start : start + _CHUNK] for start in range(0, len(memory), _CHUNK))
        return all(file.read(len(chunk)) == chunk.tobytes() for chunk in chunks)


def _edited_mappings(addresses: set[int]) -> set[int]:
    """Those that may have been written to. Version counters would miss a write through `.data`."""
    if not addresses:
        return set()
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
