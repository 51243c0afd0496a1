"""Moves bytes that are in no file into files in RAM, which the driver can copy from directly."""

import ctypes
import itertools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Protocol

import torch

from libpager.torch._files import Extent, File, bytes_of, map_privately

_ALIGNMENT = 512  # As in a vbar, so that neighbours go in one copy.
_MFD_CLOEXEC = 1
_MOST_FILES = 8
_SMALLEST_FILE = 32 << 20


class Homeless(Protocol):
    size: int
    lead: int
    source: tuple[Extent, ...] | torch.Tensor
    on_moved: Callable[[torch.Tensor], None] | None
    """Gets the new place of bytes that were on the CPU, so that their old one can go at once."""


def move_to_files(items: list[Homeless]) -> None:
    """Each has a window as its source, and gets an extent."""
    sources = (item.source for item in items)
    for device in {one.device for one in sources if isinstance(one, torch.Tensor) and one.is_cuda}:
        torch.cuda.current_stream(device).synchronize()  # The threads have other current streams.
    with ThreadPoolExecutor(_MOST_FILES) as pool:
        list(pool.map(_move_all, _split(items)))


def _split(items: list[Homeless]) -> list[list[Homeless]]:
    """Into runs for several files, since Linux writes to each on one core at a time."""
    share = max(sum(item.size for item in items) // _MOST_FILES + 1, _SMALLEST_FILE)
    starts = itertools.accumulate((item.size for item in items), initial=0)
    runs: dict[int, list[Homeless]] = {}
    for item, start in zip(items, starts, strict=False):
        runs.setdefault(start // share, []).append(item)
    return list(runs.values())


def _new_file() -> File:
    """The Pythons of conda and uv are built without os.memfd_create."""
    descriptor = ctypes.CDLL(None, use_errno=True).memfd_create(b"libpager-weights", _MFD_CLOEXEC)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return File(descriptor, None)


def _move_all(items: list[Homeless]) -> None:
    file = _new_file()
    extents, end = [], 0
    for item in items:
        extents.append(Extent(file, -(-end // _ALIGNMENT) * _ALIGNMENT + item.lead, item.size))
        end = extents[-1].offset + item.size
    os.ftruncate(file.descriptor, end)
    mapping = map_privately(file.descriptor)
    for item, extent in zip(items, extents, strict=True):
        assert isinstance(item.source, torch.Tensor)
        was_on_cpu = item.source.is_cpu
        _write(item.source.cpu(), extent)
        item.source = (extent,)
        if was_on_cpu and item.on_moved:
            item.on_moved(extent.window(mapping))


def _write(window: torch.Tensor, extent: Extent) -> None:
    rest = bytes_of(window)
    while rest:
        written = os.pwrite(extent.file.descriptor, rest, extent.offset + extent.size - len(rest))
        rest = rest[written:]
