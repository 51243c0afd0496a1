"""Windows. What each function promises is in _linux.py."""

import array
import contextlib
import ctypes
import mmap
import msvcrt
import os
import secrets
import string
import sys
import tempfile
from collections.abc import Iterator
from ctypes import c_size_t, c_void_p
from ctypes.wintypes import BOOL, DWORD, HANDLE, LPCWSTR, LPWSTR
from typing import Any

from libpager._system._mapping import Mapping

assert sys.platform == "win32"

_GENERIC_READ, _GENERIC_WRITE = 0x8000_0000, 0x4000_0000
_SHARE_ALL = 7
_CREATE_NEW, _OPEN_EXISTING = 1, 3
_TEMPORARY, _DELETE_ON_CLOSE = 0x100, 0x0400_0000
_FILE_END_OF_FILE_INFO = 6
_MAPPED_FILE_NAME = 2
_ERROR_HANDLE_EOF = 38
_MEM_MAPPED = 0x4_0000
_AS_IN_FILE = (2, 8)  # PAGE_READONLY and PAGE_WRITECOPY.
_THIS_PROCESS = _INVALID_HANDLE = HANDLE(-1).value
_LONGEST_PATH = 32768
_LONGEST_PLAIN_PATH = 259
_LARGEST_TRANSFER = 16 << 20
_PAGES_AT_ONCE = 1 << 16
_SAMPLES = 16
# Bit 0 of a page's attributes says that it is present, and bit 15 that it is the file's own.
_IS_PRESENT = bytes(byte & 1 for byte in range(256))
_IS_PRIVATE = bytes(byte < 0x80 for byte in range(256))


class _Region(ctypes.Structure):
    """MEMORY_BASIC_INFORMATION."""

    _fields_ = (
        ("start", c_size_t),
        ("allocation", c_size_t),
        ("first_protection", DWORD),
        ("size", c_size_t),
        ("state", DWORD),
        ("protection", DWORD),
        ("type", DWORD),
    )


class _Overlapped(ctypes.Structure):
    _fields_ = (("internal", c_size_t * 2), ("offset", ctypes.c_uint64), ("event", HANDLE))


class _Name(ctypes.Structure):
    """A UNICODE_STRING, and room for its text."""

    _fields_ = (
        ("sizes", ctypes.c_uint16 * 2),
        ("text", LPWSTR),
        ("room", ctypes.c_wchar * _LONGEST_PATH),
    )


def _call(name: str, result: Any, *arguments: Any, library: str = "kernel32") -> Any:
    function = ctypes.WinDLL(library, use_last_error=True)[name]
    function.restype, function.argtypes = result, arguments
    return function


_create_file = _call("CreateFileW", HANDLE, LPCWSTR, DWORD, DWORD, c_void_p, DWORD, DWORD, HANDLE)
_read_file = _call("ReadFile", BOOL, HANDLE, c_void_p, DWORD, c_void_p, c_void_p)
_write_file = _call("WriteFile", BOOL, HANDLE, c_void_p, DWORD, c_void_p, c_void_p)
_set_information = _call("SetFileInformationByHandle", BOOL, HANDLE, ctypes.c_int, c_void_p, DWORD)
_final_path = _call("GetFinalPathNameByHandleW", DWORD, HANDLE, LPWSTR, DWORD, DWORD)
_query_device = _call("QueryDosDeviceW", DWORD, LPCWSTR, LPWSTR, DWORD)
_virtual_query = _call("VirtualQuery", c_size_t, c_void_p, c_void_p, c_size_t)
_query_working_set = _call("K32QueryWorkingSetEx", BOOL, HANDLE, c_void_p, DWORD)
# GetMappedFileNameW calls this, but may have no room for a long path.
_query_memory = _call(
    "NtQueryVirtualMemory",
    DWORD,
    HANDLE,
    c_void_p,
    ctypes.c_int,
    c_void_p,
    c_size_t,
    c_void_p,
    library="ntdll",
)


def _last_error(path: str | None = None) -> OSError:
    error = ctypes.WinError(ctypes.get_last_error())
    error.filename = path
    return error


def _at_any_length(path: str) -> str:
    path = os.path.abspath(path)
    if len(path) <= _LONGEST_PLAIN_PATH or path.startswith(("\\\\?\\", "\\\\.\\")):
        return path
    return "\\\\?\\UNC" + path[1:] if path.startswith("\\\\") else "\\\\?\\" + path


def _open(path: str, access: int, disposition: int, flags: int) -> int:
    """Python's own open() would keep the file from being renamed or deleted."""
    handle = _create_file(_at_any_length(path), access, _SHARE_ALL, None, disposition, flags, None)
    if handle == _INVALID_HANDLE:
        raise _last_error(path)
    return msvcrt.open_osfhandle(handle, os.O_NOINHERIT)


def _unused_name(folder: str) -> str:
    return os.path.join(folder, f"libpager-{secrets.token_hex(8)}.tmp")


def library_file(name: str) -> str:
    return f"{name}.dll"


def open_to_read(path: bytes) -> int:
    return _open(os.fsdecode(path), _GENERIC_READ, _OPEN_EXISTING, 0)


def new_file(size: int) -> tuple[int, int]:
    """Windows writes a temporary file to disk only when it is short of RAM.

    The descriptor that is kept cannot write, or the library would page from a copy.
    """
    path = _unused_name(tempfile.gettempdir())
    with contextlib.ExitStack() as on_failure:
        reader = _open(path, _GENERIC_READ, _CREATE_NEW, _TEMPORARY | _DELETE_ON_CLOSE)
        on_failure.callback(os.close, reader)
        writer = _open(path, _GENERIC_WRITE, _OPEN_EXISTING, 0)
        on_failure.callback(os.close, writer)
        end = ctypes.byref(ctypes.c_int64(size))  # os.ftruncate would write the zeros.
        if not _set_information(msvcrt.get_osfhandle(writer), _FILE_END_OF_FILE_INFO, end, 8):
            raise _last_error(path)
        on_failure.pop_all()
    return reader, writer


def name_of(descriptor: int) -> bytes:
    """That of a deleted file opens nothing."""
    handle, name = msvcrt.get_osfhandle(descriptor), ctypes.create_unicode_buffer(_LONGEST_PATH)
    if _final_path(handle, name, len(name), 0):
        return os.fsencode(name.value)
    if _final_path(handle, name, len(name), 2):  # Some RAM disks give only their device's name.
        return os.fsencode(_path_on_device(name.value))
    raise _last_error()


def unlink(path: bytes, descriptor: int) -> None:
    """A file needs a name to be opened again, so it has another until it ends."""
    old = _at_any_length(os.fsdecode(path))
    new = _at_any_length(_unused_name(os.path.dirname(old)))
    os.rename(old, new)
    try:
        last = _open(new, _GENERIC_READ, _OPEN_EXISTING, _DELETE_ON_CLOSE)
    except OSError:
        os.rename(new, old)
        raise
    os.dup2(last, descriptor, inheritable=False)
    os.close(last)


def _transfer(function: Any, descriptor: int, data: memoryview, offset: int) -> int:
    size, done = min(len(data), _LARGEST_TRANSFER), DWORD()
    memory, place = (ctypes.c_char * size).from_buffer(data), _Overlapped(offset=offset)
    handle = msvcrt.get_osfhandle(descriptor)
    is_done = function(handle, memory, size, ctypes.byref(done), ctypes.byref(place))
    if not is_done and ctypes.get_last_error() != _ERROR_HANDLE_EOF:
        raise _last_error()
    return done.value


def read_at(descriptor: int, size: int, offset: int) -> bytes:
    data = memoryview(bytearray(size))
    return data[: _transfer(_read_file, descriptor, data, offset)].tobytes()


def write_at(descriptor: int, data: memoryview, offset: int) -> int:
    return _transfer(_write_file, descriptor, data, offset)


def map_privately(descriptor: int) -> mmap.mmap:
    return mmap.mmap(descriptor, 0, access=mmap.ACCESS_COPY)


def _region_at(address: int) -> _Region:
    """All zeros for an address that is not the process's."""
    region = _Region()
    _virtual_query(address, ctypes.byref(region), ctypes.sizeof(region))
    return region


def _regions(start: int) -> Iterator[_Region]:
    """From there to the end of its view."""
    region = _region_at(start)
    view = region.allocation
    while region.size and region.allocation == view:
        yield region
        region = _region_at(region.start + region.size)


def _path_on_device(name: str) -> str:
    """A path for the kernel's name of a file."""
    roots = {"\\??\\UNC": "\\", "\\??\\": "", "\\Device\\Mup": "\\"}
    target = ctypes.create_unicode_buffer(_LONGEST_PATH)
    for drive in (f"{letter}:" for letter in string.ascii_uppercase):
        if _query_device(drive, target, len(target)):
            roots.setdefault(target.value + "\\", drive + "\\")
    root = next((one for one in roots if name.startswith(one)), None)
    return _at_any_length(roots[root] + name[len(root) :]) if root else "\\\\?\\GLOBALROOT" + name


def _mapping_at(address: int) -> Mapping | None:
    region = _region_at(address)
    if region.type != _MEM_MAPPED or region.first_protection not in _AS_IN_FILE:
        return None
    name = _Name()
    answer = ctypes.byref(name), ctypes.sizeof(name), None
    if _query_memory(_THIS_PROCESS, address, _MAPPED_FILE_NAME, *answer) != 0 or not name.text:
        return None
    *_, last = _regions(address)
    path = os.fsencode(_path_on_device(name.text))
    return Mapping(region.allocation, last.start + last.size, 0, 0, path)


def mappings_at(addresses: list[int]) -> list[Mapping | None]:
    found: dict[int, Mapping | None] = {}
    mapping = None
    for address in sorted(addresses):
        if mapping is None or address >= mapping.end:
            mapping = _mapping_at(address)
        found[address] = mapping
    return [found[address] for address in addresses]


def is_mapping_of(mapping: Mapping, descriptor: int) -> bool:
    """Windows does not say where in its file a view starts, so only one of the whole will do.

    A view's name follows its file. Samples catch a file that a server has replaced unseen.
    """
    size = os.fstat(descriptor).st_size
    pages = -(-size // mmap.PAGESIZE)
    if pages * mmap.PAGESIZE != mapping.end - mapping.start:
        return False
    for page in {(pages - 1) * turn // (_SAMPLES - 1) for turn in range(_SAMPLES)}:
        offset = page * mmap.PAGESIZE
        address, count = mapping.start + offset, min(mmap.PAGESIZE, size - offset)
        is_same = ctypes.string_at(address, count) == read_at(descriptor, count, offset)
        if not is_same and not may_be_written(address, count):
            return False
    return True


def _has_private_page(pages: range) -> bool:
    entries = array.array("Q", bytes(16 * len(pages)))
    entries[::2] = array.array("Q", pages)
    if not _query_working_set(_THIS_PROCESS, entries.buffer_info()[0], 16 * len(pages)):
        return True
    data = entries.tobytes()
    present, private = data[8::16].translate(_IS_PRESENT), data[9::16].translate(_IS_PRIVATE)
    return int.from_bytes(present, "little") & int.from_bytes(private, "little") != 0


def may_be_written(address: int, size: int) -> bool:
    """A write makes a page plainly writable. Wine shows it only as a page that is private."""
    for region in _regions(address):
        if region.start >= address + size:
            break
        if region.protection not in _AS_IN_FILE:
            return True
    pages = range(address - address % mmap.PAGESIZE, address + size, mmap.PAGESIZE)
    starts = range(0, len(pages), _PAGES_AT_ONCE)
    return any(_has_private_page(pages[at : at + _PAGES_AT_ONCE]) for at in starts)


def edited(mappings: set[Mapping]) -> set[Mapping]:
    return {one for one in mappings if may_be_written(one.start, one.end - one.start)}
