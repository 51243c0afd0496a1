"""The line that says how a model ran, when the node that loaded it ends."""

import functools
import logging
import time
import weakref
from typing import Any

import torch

from .weights import PagedWeights

_BUSY = 0.75
_SLOWEST_COPIES = 0.1
"""Of the link's rate."""
_PROBE_BYTES = 32 << 20

_in_use: "weakref.WeakKeyDictionary[PagedWeights, tuple[float, dict[str, Any]]]" = (
    weakref.WeakKeyDictionary()
)


def note_use(weights: PagedWeights) -> None:
    if weights not in _in_use:
        _in_use[weights] = time.perf_counter(), weights.stats()


def report_uses() -> None:
    end, uses = time.perf_counter(), list(_in_use.items())
    _in_use.clear()
    for weights, (start, before) in uses:
        after = weights.stats()
        if not after["device_bytes"] and after["uploaded_bytes"] == before["uploaded_bytes"]:
            continue  # A loader loads some models without running them.
        line = describe(before, after, end - start, link_rate(weights.device))
        if count := weights.count_patching():
            line += f"; {weights.remade_count} weights were patched {count} times in all"
        logging.info("libpager: %s: %s", type(weights.module).__name__, line)


def describe(before: dict[str, Any], after: dict[str, Any], seconds: float, link: float) -> str:
    """From its statistics before and after a use that took that long."""
    moved, read, staged = (
        after[name] - before[name] for name in ("uploaded_bytes", "disk_bytes", "staged_bytes")
    )
    whole, held = after["model_bytes"], min(after["device_bytes"], after["model_bytes"])
    # Until a step has repeated, the pager counts every read, or has no figure.
    streamed = min(after["streamed_bytes_per_step"], whole) or (whole - held) * (moved > whole)
    if moved >= _BUSY * link * seconds:
        limit = f"the link, at {_rate(moved / seconds)}"
    elif read > 0:
        limit = f"the disk or compute, at {_rate(read / seconds)}"
    elif streamed and 2 * staged > moved and staged >= _SLOWEST_COPIES * link * seconds:
        limit = f"the CPU's copies or compute, at {_rate(staged / seconds)}"
    else:
        limit = "compute"
    return (
        f"{size_in_words(held)} of {size_in_words(whole)} on the device, "
        f"{size_in_words(streamed) if streamed else 'nothing'} streams in a step, "
        f"limited by {limit}"
    )


@functools.cache
def link_rate(device: torch.device) -> float:
    """In bytes a second."""
    source = torch.ones(_PROBE_BYTES, dtype=torch.uint8, pin_memory=device.type == "cuda")
    target = torch.empty_like(source, device=device)

    def seconds() -> float:
        start = time.perf_counter()
        target.copy_(source)
        return time.perf_counter() - start

    return _PROBE_BYTES / min(seconds() for _ in range(3))


def size_in_words(count: int) -> str:
    return f"{count / 2**30:.1f} GiB" if count >= 2**30 else f"{-(-count >> 20)} MiB"


def _rate(rate: float) -> str:
    return f"{rate / 1e9:.2f} GB/s"
