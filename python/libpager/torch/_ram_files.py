"""Moves bytes that are in no file into files in RAM, which the driver can copy from directly."""

import itertools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Protocol

import torch

from libpager._system import system
from libpager.torch._files import Extent, File, bytes_of

_ALIGNMENT = 512  # As in a vbar, so that neighbours go in one copy.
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


def _move_all(items: list[Homeless]) -> None:
    offsets, end = [], 0
    for item in items:
        offsets.append(-(-end // _ALIGNMENT) * _ALIGNMENT + item.lead)
        end = offsets[-1] + item.size
    reader, writer = system.new_file(end)
    try:
        file = File(reader, None)
        mapping = system.map_privately(reader)
        for item, offset in zip(items, offsets, strict=True):
            assert isinstance(item.source, torch.Tensor)
            extent, was_on_cpu = Extent(file, offset, item.size), item.source.is_cpu
            _write(item.source.cpu(), writer, offset)
            item.source = (extent,)
            if was_on_cpu and item.on_moved:
                item.on_moved(extent.window(mapping))
    finally:
        os.close(writer)


def _write(window: torch.Tensor, descriptor: int, offset: int) -> None:
    data, done = bytes_of(window), 0
    while done < len(data):
        done += system.write_at(descriptor, data[done:], offset + done)
