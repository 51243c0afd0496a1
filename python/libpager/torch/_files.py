"""Finds which bytes of which file a tensor shows, since files are what the pager copies fastest.

A loader renames, ties and converts mapped tensors as it likes. Afterwards, one that still points
into a mapping, and has not been written to, is known to be those bytes of that file.
"""

import ctypes
import itertools
import mmap
import os
import stat
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch

from libpager import _core
from libpager._errors import BadFileError
from libpager._system import Mapping, system
from libpager.torch._modes import Plainly

_CHUNK = 16 << 20

Stamp = tuple[int, int, int, int]

_open_files: "weakref.WeakValueDictionary[tuple[int, int], File]" = weakref.WeakValueDictionary()


def stamp_of(status: os.stat_result) -> Stamp:
    """Tells a file from a later one at its path, and from itself after a change."""
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns


class File:
    """It stays readable when it is renamed, replaced or deleted. With no path it is temporary."""

    def __init__(self, descriptor: int, path: bytes | None) -> None:
        weakref.finalize(self, os.close, descriptor).atexit = False
        self.descriptor, self.path = descriptor, path
        self.inode = stamp_of(os.fstat(descriptor))[:2]
        self._for_reading: Callable[[], mmap.mmap | None] = lambda: None
        self._watch = _core.Model()  # The library tells a write from a `touch`.
        if path is not None:
            self._watch.add_tensor("file", "file", "", (), 0, self.name(), 0, 0)

    @staticmethod
    def open(path: bytes) -> "File":
        opened = File(system.open_to_read(path), path)
        known = _open_files.get(opened.inode)
        if known is None or known.has_changed():
            known = _open_files[opened.inode] = opened
        return known

    def is_at_its_path(self) -> bool:
        try:
            return self.path is not None and stamp_of(os.stat(self.path))[:2] == self.inode
        except OSError:
            return False

    def stamp(self) -> Stamp:
        """By which another process can know it."""
        stamp = stamp_of(os.fstat(self.descriptor))
        self.check()
        return stamp

    def name(self) -> bytes:
        """One by which this process can open it now."""
        self.check()
        is_there = self.is_at_its_path()
        return self.path if self.path and is_there else system.name_of(self.descriptor)

    def map(self) -> mmap.mmap:
        self.check()
        return system.map_privately(self.descriptor)

    def map_for_reading(self) -> mmap.mmap:
        """Its readers share it, since each mapping takes a descriptor. See confirm_reads()."""
        self.check()
        mapping = self._for_reading()
        if mapping is None:
            mapping = self.map()
            self._for_reading = weakref.ref(mapping)
        _reads.unconfirmed.add(self)
        return mapping

    def check(self) -> None:
        self._watch.check_files()

    def has_changed(self) -> bool:
        try:
            self.check()
        except BadFileError:
            return True
        return False


class _Reads(threading.local):
    def __init__(self) -> None:
        self.unconfirmed: weakref.WeakSet[File] = weakref.WeakSet()


_reads = _Reads()


def confirm_reads() -> None:
    """Raises if a file has changed while this thread read it: nothing guards a mapping."""
    files = list(_reads.unconfirmed)
    _reads.unconfirmed.clear()
    for file in files:
        file.check()


class Extent(NamedTuple):
    file: File
    offset: int
    size: int

    def window(self, mapping: mmap.mmap | None = None) -> torch.Tensor:
        """Only for reading, unless it is in a mapping of the caller's own."""
        mapping = self.file.map_for_reading() if mapping is None else mapping
        with Plainly():
            return torch.frombuffer(mapping, dtype=torch.uint8, count=self.size, offset=self.offset)


def join_windows(windows: Sequence[torch.Tensor], first: int, count: int) -> torch.Tensor:
    """A new window of those bytes of theirs, taken one after another."""
    starts = itertools.accumulate(map(len, windows), initial=-first)
    with Plainly():
        parts = [
            window[max(-start, 0) : count - start]
            for window, start in zip(windows, starts, strict=False)
            if start < count and start + len(window) > 0
        ]
        return torch.cat(parts or [windows[0][:0]])


def step_aside(path: str | bytes | os.PathLike[str]) -> None:
    """Before a file is emptied: weights that are paged from it keep it, and a new one is made."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return
    if (file := _open_files.get(stamp_of(status)[:2])) and os.access(path, os.W_OK):
        real = os.fsencode(os.path.realpath(path))
        system.unlink(real, file.descriptor)
        os.close(os.open(real, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))
        os.chmod(real, stat.S_IMODE(status.st_mode))


def bytes_of(window: torch.Tensor) -> memoryview:
    return memoryview((ctypes.c_ubyte * len(window)).from_address(window.data_ptr())).cast("B")


def holds(mapping: Mapping, window: torch.Tensor) -> bool:
    return window.is_cpu and mapping.start <= window.data_ptr() <= mapping.end - len(window)


def file_of(mapping: Mapping) -> File | None:
    """Nothing unless the file is still at its path."""
    try:
        if not stat.S_ISREG(os.stat(mapping.path).st_mode):
            return None
        file = File.open(mapping.path)
    except OSError:
        return None
    return file if system.is_mapping_of(mapping, file.descriptor) else None


def extent_in(file: File, mapping: Mapping, window: torch.Tensor) -> Extent:
    return Extent(file, mapping.offset + window.data_ptr() - mapping.start, len(window))


def mappings_of(windows: list[torch.Tensor]) -> list[Mapping | None]:
    """Only those through which the file cannot be written."""
    found = system.mappings_at([window.data_ptr() for window in windows])
    return [one if one and holds(one, w) else None for one, w in zip(found, windows, strict=True)]


def locate(windows: list[torch.Tensor]) -> list[Extent | None]:
    holders = mappings_of(windows)
    files = {mapping: file_of(mapping) for mapping in set(holders) if mapping}
    # Version counters would miss a write through `.data`.
    edited = system.edited({mapping for mapping, file in files.items() if file})

    def extent_of(window: torch.Tensor, mapping: Mapping | None) -> Extent | None:
        if mapping is None or (file := files[mapping]) is None:
            return None
        extent = extent_in(file, mapping, window)
        return extent if mapping not in edited or is_as_in_file(window, extent) else None

    return list(map(extent_of, windows, holders))


def is_as_in_file(window: torch.Tensor, extent: Extent) -> bool:
    """Of a window in a private mapping of that extent."""
    if not system.may_be_written(window.data_ptr(), len(window)):
        return True
    memory, descriptor = bytes_of(window), extent.file.descriptor
    return all(
        system.read_at(descriptor, min(_CHUNK, extent.size - at), extent.offset + at)
        == memory[at : at + _CHUNK].tobytes()
        for at in range(0, extent.size, _CHUNK)
    )
