"""Baselines and meters for the benchmarks. None of them goes through libpager."""

import contextlib
import gc
import mmap
import os
import statistics
import time
import warnings
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import safetensors.torch
import torch

from bench.harness.units import MIB

REGISTER_READ_ONLY = 8


def timed(work: Callable[[], object]) -> float:
    """Waits for the current stream alone, as a program that reads its output does."""
    start = time.perf_counter()
    work()
    torch.cuda.current_stream().synchronize()
    return time.perf_counter() - start


def timed_without_hooks(work: Callable[[], object]) -> float:
    """In PyTorch as it is before any model is paged."""
    with mock.patch.object(torch.nn.Module, "__call__", torch.nn.Module._wrapped_call_impl):
        return timed(work)


def median_time(work: Callable[[], object], runs: int) -> float:
    return statistics.median(timed(work) for _ in range(runs))


def settle() -> None:
    gc.collect()
    torch.cuda.synchronize()


def release_memory() -> None:
    settle()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()


@contextlib.contextmanager
def leaving_free(size: int) -> Iterator[None]:
    """Takes the rest of the device's memory, so that it is as a small card."""
    release_memory()
    rest = max(torch.cuda.mem_get_info()[0] - size, 0)
    ballast = torch.empty(rest, dtype=torch.uint8, device="cuda")
    yield
    del ballast
    torch.cuda.empty_cache()


def same_bits(left: torch.Tensor, right: torch.Tensor) -> bool:
    return torch.equal(left.contiguous().view(torch.uint8), right.contiguous().view(torch.uint8))


class Link:
    """The faster of a copy from pinned memory and one from a registered mapping of `file`."""

    def __init__(self, file: Path) -> None:
        size = min(512 * MIB, file.stat().st_size // mmap.PAGESIZE * mmap.PAGESIZE)
        with file.open("rb") as opened, warnings.catch_warnings():
            warnings.simplefilter("ignore")  # That the buffer is not writable.
            mapping = mmap.mmap(opened.fileno(), size, prot=mmap.PROT_READ)
            mapped = torch.frombuffer(mapping, dtype=torch.uint8)
        cudart = torch.cuda.cudart()
        torch.cuda.check_error(cudart.cudaHostRegister(mapped.data_ptr(), size, REGISTER_READ_ONLY))
        # Or the driver refuses whatever is mapped at that address next.
        weakref.finalize(self, lambda held: cudart.cudaHostUnregister(held.data_ptr()), mapped)
        self._sources = [mapped, torch.ones(size, dtype=torch.uint8).pin_memory()]
        self._target = torch.empty(size, dtype=torch.uint8, device="cuda")

    def rate(self) -> float:
        torch.cuda.synchronize()  # Prefetches would share the link.
        return max(self._rate_from(source) for source in self._sources)

    def _rate_from(self, source: torch.Tensor) -> float:
        return source.numel() / median_time(
            lambda: self._target.copy_(source, non_blocking=True), runs=5
        )


def threaded_read_rate(files: list[Path]) -> float:
    """Of plain reads from the page cache into pinned memory, one thread a core."""
    threads = len(os.sched_getaffinity(0))
    chunk = 8 * MIB
    buffers = torch.empty(threads, chunk, dtype=torch.uint8).pin_memory().numpy()

    def read_share(thread: int) -> int:
        total = 0
        for file in files:
            with file.open("rb") as opened:
                for offset in range(thread * chunk, file.stat().st_size, threads * chunk):
                    total += os.preadv(opened.fileno(), [buffers[thread].data], offset)
        return total

    with ThreadPoolExecutor(threads) as pool:
        start = time.perf_counter()
        return sum(pool.map(read_share, range(threads))) / (time.perf_counter() - start)


def load_file_seconds(files: list[Path]) -> float:
    return timed(lambda: [safetensors.torch.load_file(file, device="cuda") for file in files])


def used_bytes() -> int:
    """Of the device, by the driver's own count."""
    free, total = torch.cuda.mem_get_info()
    return total - free


def device_bytes_outside_torch() -> int:
    return used_bytes() - torch.cuda.memory_reserved()


def peak_device_bytes() -> int:
    """Since release_memory(). A freed tensor keeps its memory until its stream has passed."""
    return torch.cuda.max_memory_reserved() + device_bytes_outside_torch()


def private_host_bytes() -> int:
    """Anonymous and shared memory, pinned buffers included. The page cache is not private."""
    fields = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return sum(int(fields[name].split()[0]) * 1024 for name in ("RssAnon", "RssShmem"))
