"""The disk and the page cache, by the kernel's count. None of it goes through libpager."""

import ctypes
import mmap
import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

THREADS = 16
CHUNK = 4 << 20


def make_cold(files: list[Path]) -> None:
    for file in files:
        with file.open("rb") as opened:
            os.fsync(opened.fileno())
            os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def cached_bytes(files: list[Path]) -> int:
    pages = 0
    for file in files:
        mapped = np.memmap(file, mode="r")
        present = np.zeros(-(-mapped.size // mmap.PAGESIZE), np.uint8)
        arguments = mapped.ctypes.data, mapped.size, present.ctypes.data
        if ctypes.CDLL(None).mincore(*map(ctypes.c_size_t, arguments)) != 0:
            raise OSError(f"mincore failed on {file}")
        pages += int(np.count_nonzero(present & 1))
    return pages * mmap.PAGESIZE


def bytes_read() -> int:
    """From storage, by this process so far."""
    return int(Path("/proc/self/io").read_text().split("read_bytes:")[1].split()[0])


def direct_rate(files: list[Path], every: int = 8) -> float:
    """Of direct reads with a deep queue, from one part in `every` all through the files."""

    def read_share(thread: int) -> int:
        total = 0
        buffer = mmap.mmap(-1, CHUNK)
        for file in files:
            descriptor = os.open(file, os.O_RDONLY | os.O_DIRECT)
            for offset in range(thread * CHUNK, file.stat().st_size, every * THREADS * CHUNK):
                total += os.preadv(descriptor, [buffer], offset)
            os.close(descriptor)
        return total

    with ThreadPoolExecutor(THREADS) as pool:
        start = time.perf_counter()
        return sum(pool.map(read_share, range(THREADS))) / (time.perf_counter() - start)
