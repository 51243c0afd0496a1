"""Shares a GPU's memory with PyTorch, so that neither runs out while the other could give way.

The extension has the pagers make room before each of PyTorch's allocations. This is the rest.
"""

import collections
import functools
import os
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar

import torch

from libpager import _core
from libpager._errors import OutOfMemoryError
from libpager._pager import Pager, gpu_vendor
from libpager._system import system
from libpager.torch._modes import is_capturing

_Result = TypeVar("_Result")

LACK_OF_MEMORY = (torch.OutOfMemoryError, OutOfMemoryError)
_STEPS_TO_JUDGE_BY = 3


@dataclass
class _Cache:
    """What is known of PyTorch's cache on one pager's device, while that pager streams."""

    device: torch.device
    uploaded: int = 0
    traffic: int | None = None
    """The running total of the sizes of PyTorch's tensors."""
    steps: "collections.deque[int]" = field(
        default_factory=lambda: collections.deque(maxlen=_STEPS_TO_JUDGE_BY)
    )
    """The traffic of each of the last steps."""
    needed: tuple[int, int] | None = (0, 0)
    """What the steps after the last trim had it hold, and their traffic. None until they end."""


_pagers: "weakref.WeakKeyDictionary[Pager, _Cache]" = weakref.WeakKeyDictionary()


def share_with_pytorch(pager: Pager, device: torch.device) -> None:
    _pagers.setdefault(pager, _Cache(device))
    if device.type == "cuda":
        _watch_allocations()


@functools.cache
def _watch_allocations() -> list[str]:
    name = system.library_file(f"c10_{gpu_vendor()}")
    library = os.path.join(os.path.dirname(torch.__file__), "lib", name)
    return _core.watch_allocations(library, gpu_vendor())


def with_room(device: torch.device, operation: Callable[[], _Result]) -> _Result:
    """Runs an operation that pins, and that can be run again if it finds no memory.

    The pager may lack what PyTorch's cache holds. PyTorch may lack what could not give way under
    the operation's own lease, as an arena cannot; the headroom is then widened for it alone.
    """
    try:
        return operation()
    except LACK_OF_MEMORY as error:
        if is_capturing(device):
            raise
        if isinstance(error, OutOfMemoryError):
            torch.cuda.empty_cache()
            return operation()
        pagers = [pager for pager, cache in _pagers.items() if cache.device == device]
        usual = {pager: pager.headroom for pager in pagers if pager.headroom > 0}
        if not usual:
            raise
    try:
        while True:
            before = [pager.budget for pager in usual]
            for pager in usual:
                pager.headroom *= 2
            try:
                return operation()
            except torch.OutOfMemoryError:
                is_settled = before == [pager.budget for pager in usual]
                if is_settled and all(pager.headroom > pager.budget for pager in usual):
                    raise
    finally:
        for pager, headroom in usual.items():
            pager.headroom = headroom


def trim_idle_caches() -> None:
    """Between steps. PyTorch keeps what it has freed, and weights stream for want of that."""
    for pager, cache in list(_pagers.items()):
        if cache.device.type != "cuda" or is_capturing(cache.device):
            continue
        stats = pager.stats()
        streamed = stats["streamed_bytes_per_step"]
        is_short = stats["headroom_bytes"] > 0 and stats["budget_bytes"] < stats["model_bytes"]
        if not is_short:
            _pagers[pager] = _Cache(cache.device, stats["uploaded_bytes"])
        # A program may call the parts of its model one by one.
        elif 0 < streamed <= 2 * (stats["uploaded_bytes"] - cache.uploaded):
            cache.uploaded = stats["uploaded_bytes"]
            if _is_worth_trimming(cache, stats["headroom_bytes"] // 4):
                torch.cuda.empty_cache()


def _is_worth_trimming(cache: _Cache, slack: int) -> bool:
    """Steps that repeat need their cache again, so it goes only once, and when they change."""
    try:
        memory = torch.cuda.memory_stats_as_nested_dict(cache.device)
    except RuntimeError:  # A pluggable allocator keeps no statistics.
        return False
    held, used = memory["reserved_bytes"]["all"], memory["allocated_bytes"]["all"]
    # cudaMallocAsync's statistics have no totals, but there every tensor is a request.
    traffic = used["allocated"] + _core.requested_bytes()
    if cache.traffic is not None:
        cache.steps.append(traffic - cache.traffic)
    cache.traffic = traffic
    if len(cache.steps) < _STEPS_TO_JUDGE_BY:
        return False
    lately = sorted(cache.steps)[_STEPS_TO_JUDGE_BY // 2]
    if cache.needed is None:
        cache.needed = held["current"], max(cache.steps)
    needed_bytes, needed_traffic = cache.needed
    has_changed = held["current"] > needed_bytes + slack or 2 * lately < needed_traffic
    if not has_changed or held["current"] - used["current"] <= slack:
        return False
    cache.needed = None
    cache.steps.clear()
    return True
