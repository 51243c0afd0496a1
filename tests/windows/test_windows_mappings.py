"""How the package learns which file a tensor shows. A wrong answer would page other bytes."""

import ctypes
import mmap
import os
import random
from pathlib import Path

import pytest

from libpager._system import system

PAGE = mmap.PAGESIZE
DATA = random.Random(0).randbytes(40 * PAGE + 5)


def address_of(memory):
    return ctypes.addressof(ctypes.c_char.from_buffer(memory))


@pytest.fixture(params=["short", "long"])
def path(folder, request):
    if request.param == "long":
        folder = Path(f"\\\\?\\{folder}", *["a folder with a long name" * 4] * 3)
        folder.mkdir(parents=True)
    (folder / "weights").write_bytes(DATA)
    return folder / "weights"


@pytest.fixture
def descriptor(path):
    opened = system.open_to_read(os.fsencode(str(path).removeprefix("\\\\?\\")))
    yield opened
    os.close(opened)


def test_a_view_is_traced_to_its_file(path, descriptor):
    view, heap = system.map_privately(descriptor), bytearray(8)
    start = address_of(view)
    late, other, first = system.mappings_at([start + 9 * PAGE, address_of(heap), start])
    assert other is None
    assert late == first == (start, start + 41 * PAGE, 0, 0, os.fsencode(path))
    assert system.is_mapping_of(first, descriptor)


def test_a_view_of_a_part_or_of_another_file_is_refused(folder, descriptor):
    (folder / "other").write_bytes(DATA[::-1])
    with open(folder / "other", "rb") as file:
        other = system.map_privately(file.fileno())
    part = mmap.mmap(descriptor, 0, access=mmap.ACCESS_COPY, offset=mmap.ALLOCATIONGRANULARITY)
    for mapping in system.mappings_at([address_of(other), address_of(part)]):
        assert not system.is_mapping_of(mapping, descriptor)


def test_a_view_that_can_write_its_file_is_left_out(path):
    with open(path, "r+b") as file:
        view = mmap.mmap(file.fileno(), 0)
    assert system.mappings_at([address_of(view)]) == [None]


def test_a_write_is_noticed_on_its_page_alone(descriptor):
    view = system.map_privately(descriptor)
    start = address_of(view)
    [mapping] = system.mappings_at([start])
    assert view[:] == DATA and system.edited({mapping}) == set()
    view[8 * PAGE] ^= 1
    assert system.mappings_at([start + 20 * PAGE]) == [mapping]
    assert system.edited({mapping}) == {mapping} and system.is_mapping_of(mapping, descriptor)
    assert [n for n in range(41) if system.may_be_written(start + n * PAGE + 1, 2)] == [8]
    assert system.read_at(descriptor, len(DATA), 0) == DATA


def test_an_unlinked_file_lasts_until_it_is_closed(folder):
    path = folder / "weights"
    path.write_bytes(DATA)
    descriptor = system.open_to_read(os.fsencode(path))
    system.unlink(os.fsencode(path), descriptor)
    path.write_bytes(b"new")
    with open(system.open_to_read(system.name_of(descriptor)), "rb") as again:
        assert again.read(16) == DATA[:16]
    os.close(descriptor)
    assert os.listdir(path.parent) == [path.name]


def test_a_new_file_can_pass_4_gib_and_leaves_nothing():
    descriptor, writer = system.new_file(2**32 + 8)
    name = system.name_of(descriptor)
    assert os.fstat(descriptor).st_size == 2**32 + 8
    assert system.write_at(writer, memoryview(bytearray(b"last")), 2**32 + 4) == 4
    os.close(writer)
    assert system.read_at(descriptor, 16, 2**32) == b"\0\0\0\0last"
    os.close(descriptor)
    assert not os.path.exists(name)
