"""PyTorch models whose parameters are paged through a budget of device memory."""

from libpager.torch import _spawn  # noqa: F401
from libpager.torch._addresses import lease
from libpager.torch._allocator import allocator
from libpager.torch._control import check_files, set_budget, stats, unload
from libpager.torch._derive import derive
from libpager.torch._device import is_available
from libpager.torch._graph import Graph, capture
from libpager.torch._mapped import keep_mapped
from libpager.torch._originals import originals
from libpager.torch._paging import page
from libpager.torch._pretrained import from_pretrained
from libpager.torch._release import release
from libpager.torch._revert import revert

__all__ = [
    "Graph",
    "allocator",
    "capture",
    "check_files",
    "derive",
    "from_pretrained",
    "is_available",
    "keep_mapped",
    "lease",
    "originals",
    "page",
    "release",
    "revert",
    "set_budget",
    "stats",
    "unload",
]
