"""Finds which bytes of which file a tensor shows, since files are what the pager copies fastest.

A loader renames, ties and converts mapped tensors as it likes. Afterwards, one that still points
into a mapping, and has not been written to, is known to be those bytes of that file.
"""

import bisect
import ctypes
import itertools
import mmap
import os
import re
import stat
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch

from libpager import _core
from libpager._errors import BadFileError
from libpager.torch._modes import Plainly

# Without it, Linux refuses a private mapping larger than RAM. Older Pythons lack the name.
_MAP_NORESERVE = getattr(mmap, "MAP_NORESERVE", 0x4000)
_CHUNK = 16 << 20
# The last byte of a page's entry in pagemap, unless the page is swapped, or present and private.
_CLEAN_PAGES = bytes(byte for byte in range(256) if not byte & 0x40 and byte & 0xA0 != 0x80)

Stamp = tuple[int, int, int, int]

_open_files: "weakref.WeakValueDictionary[tuple[int, int], File]" = weakref.WeakValueDictionary()


def stamp_of(status: os.stat_result) -> Stamp:
    """Tells a file from a later one at its path, and from itself after a change."""
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns


def map_privately(descriptor: int) -> mmap.mmap:
    """Writable, so that an edit in place neither faults nor reaches the file."""
    return mmap.mmap(descriptor, 0, flags=mmap.MAP_PRIVATE | _MAP_NORESERVE)


class File:
    """It stays readable when it is renamed, replaced or deleted. With no path it is in RAM."""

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
        opened = File(os.open(path, os.O_RDONLY | os.O_CLOEXEC | os.O_NONBLOCK), path)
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
        return self.path if self.path and is_there else b"/proc/self/fd/%d" % self.descriptor

    def map(self) -> mmap.mmap:
        self.check()
        return map_privately(self.descriptor)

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
    if stamp_of(status)[:2] in _open_files and os.access(path, os.W_OK):
        real = os.path.realpath(path)
        os.unlink(real)
        os.close(os.open(real, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))
        os.chmod(real, stat.S_IMODE(status.st_mode))


def bytes_of(window: torch.Tensor) -> memoryview:
    return memoryview((ctypes.c_ubyte * len(window)).from_address(window.data_ptr())).cast("B")


class Mapping(NamedTuple):
    start: int
    end: int
    offset: int
    inode: int
    path: bytes

    def holds(self, window: torch.Tensor) -> bool:
        return window.is_cpu and self.start <= window.data_ptr() <= self.end - len(window)

    def open(self) -> File | None:
        """Nothing unless the file is still at its path."""
        try:
            if not stat.S_ISREG(os.stat(self.path).st_mode):
                return None
            file = File.open(self.path)
        except OSError:
            return None
        # An overlay file system puts its layer's number in the high bits.
        return file if (file.inode[1] ^ self.inode) & 0xFFFF_FFFF == 0 else None

    def extent(self, file: File, window: torch.Tensor) -> Extent:
        return Extent(file, self.offset + window.data_ptr() - self.start, len(window))


def mappings_of(windows: list[torch.Tensor]) -> list[Mapping | None]:
    """A shared, writable one is left out: a write to it may not change the file's date."""
    line = re.compile(rb"(?m)^([0-9a-f]+)-([0-9a-f]+) (?:...p|r-.s) ([0-9a-f]+) \S+ (\d+) +(/.*)$")
    with open("/proc/self/maps", "rb") as maps:
        mappings = [
            Mapping(int(start, 16), int(end, 16), int(offset, 16), int(inode), path)
            for start, end, offset, inode, path in line.findall(maps.read())
        ]
    starts = [mapping.start for mapping in mappings]
    nearest = (mappings[bisect.bisect(starts, window.data_ptr()) - 1] for window in windows)
    return [one if one.holds(w) else None for one, w in zip(nearest, windows, strict=True)]


def locate(windows: list[torch.Tensor]) -> list[Extent | None]:
    holders = mappings_of(windows)
    files = {mapping: mapping.open() for mapping in set(holders) if mapping}
    edited = _edited_mappings({mapping.start for mapping, file in files.items() if file})

    def extent_of(window: torch.Tensor, mapping: Mapping | None) -> Extent | None:
        if mapping is None or (file := files[mapping]) is None:
            return None
        extent = mapping.extent(file, window)
        return extent if mapping.start not in edited or is_as_in_file(window, extent) else None

    return list(map(extent_of, windows, holders))


def is_as_in_file(window: torch.Tensor, extent: Extent) -> bool:
    """Of a window in a private mapping of that extent."""
    if not _may_be_written(window):
        return True
    memory, descriptor = bytes_of(window), extent.file.descriptor
    return all(
        os.pread(descriptor, min(_CHUNK, extent.size - at), extent.offset + at)
        == memory[at : at + _CHUNK].tobytes()
        for at in range(0, extent.size, _CHUNK)
    )


def _may_be_written(window: torch.Tensor) -> bool:
    first = window.data_ptr() // mmap.PAGESIZE
    count = (window.data_ptr() + len(window) - 1) // mmap.PAGESIZE - first + 1
    try:
        with open("/proc/self/pagemap", "rb", buffering=0) as pages:
            entries = os.pread(pages.fileno(), 8 * count, 8 * first)
    except OSError:
        return True
    return len(entries) < 8 * count or bool(entries[7::8].translate(None, _CLEAN_PAGES))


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
