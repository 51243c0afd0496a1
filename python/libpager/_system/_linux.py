"""Linux, where procfs tells of the process's own memory."""

import bisect
import ctypes
import mmap
import os
import re
import sys

from libpager._system._mapping import Mapping

assert sys.platform == "linux"

# Without it, Linux refuses a private mapping larger than RAM. Older Pythons lack the name.
_MAP_NORESERVE = getattr(mmap, "MAP_NORESERVE", 0x4000)
_MFD_CLOEXEC = 1
# The last byte of a page's entry in pagemap, unless the page is swapped, or present and private.
_CLEAN_PAGES = bytes(byte for byte in range(256) if not byte & 0x40 and byte & 0xA0 != 0x80)


def library_file(name: str) -> str:
    return f"lib{name}.so"


def open_to_read(path: bytes) -> int:
    """The file may still be renamed or deleted."""
    return os.open(path, os.O_RDONLY | os.O_CLOEXEC | os.O_NONBLOCK)


def new_file(size: int) -> tuple[int, int]:
    """One in RAM: a descriptor to keep, and one to fill it through and then close."""
    # The Pythons of conda and uv are built without os.memfd_create.
    descriptor = ctypes.CDLL(None, use_errno=True).memfd_create(b"libpager-weights", _MFD_CLOEXEC)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    try:
        os.ftruncate(descriptor, size)
        return descriptor, os.dup(descriptor)
    except OSError:
        os.close(descriptor)
        raise


def name_of(descriptor: int) -> bytes:
    """One by which this process can open the file, wherever it has gone."""
    return b"/proc/self/fd/%d" % descriptor


def unlink(path: bytes, descriptor: int) -> None:
    """Frees the path of an open file, which then ends with its last descriptor."""
    os.unlink(path)


def read_at(descriptor: int, size: int, offset: int) -> bytes:
    return os.pread(descriptor, size, offset)


def write_at(descriptor: int, data: memoryview, offset: int) -> int:
    """Returns how much of it was written."""
    return os.pwrite(descriptor, data, offset)


def map_privately(descriptor: int) -> mmap.mmap:
    """Writable, so that an edit in place neither faults nor reaches the file."""
    return mmap.mmap(descriptor, 0, flags=mmap.MAP_PRIVATE | _MAP_NORESERVE)


def mappings_at(addresses: list[int]) -> list[Mapping | None]:
    """A shared, writable one is left out: a write to it may not change the file's date."""
    line = re.compile(rb"(?m)^([0-9a-f]+)-([0-9a-f]+) (?:...p|r-.s) ([0-9a-f]+) \S+ (\d+) +(/.*)$")
    with open("/proc/self/maps", "rb") as maps:
        mappings = [
            Mapping(int(start, 16), int(end, 16), int(offset, 16), int(inode), path)
            for start, end, offset, inode, path in line.findall(maps.read())
        ]
    starts = [mapping.start for mapping in mappings]
    nearest = ((mappings[bisect.bisect(starts, at) - 1], at) for at in addresses)
    return [one if one.start <= at < one.end else None for one, at in nearest]


def is_mapping_of(mapping: Mapping, descriptor: int) -> bool:
    # An overlay file system puts its layer's number in the high bits.
    return (os.fstat(descriptor).st_ino ^ mapping.inode) & 0xFFFF_FFFF == 0


def may_be_written(address: int, size: int) -> bool:
    """Of bytes in a private mapping."""
    first = address // mmap.PAGESIZE
    count = (address + size - 1) // mmap.PAGESIZE - first + 1
    try:
        with open("/proc/self/pagemap", "rb", buffering=0) as pages:
            entries = os.pread(pages.fileno(), 8 * count, 8 * first)
    except OSError:
        return True
    return len(entries) < 8 * count or bool(entries[7::8].translate(None, _CLEAN_PAGES))


def edited(mappings: set[Mapping]) -> set[Mapping]:
    """Those that may have been written to."""
    if not mappings:
        return set()
    by_start = {mapping.start: mapping for mapping in mappings}
    unseen = set(mappings)
    written = set()
    header = re.compile(rb"([0-9a-f]+)-")
    mapping = None
    try:
        with open("/proc/self/smaps", "rb") as lines:
            for line in lines:
                if match := header.match(line):
                    mapping = by_start.get(int(match[1], 16))
                    if not unseen:
                        break  # The kernel walks the pages of each mapping that is read.
                elif mapping and line.startswith((b"Anonymous:", b"Swap:")):
                    unseen.discard(mapping)
                    if int(line.split()[1]) > 0:
                        written.add(mapping)
    except OSError:
        return mappings
    return written | unseen
