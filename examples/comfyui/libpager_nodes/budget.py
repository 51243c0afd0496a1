"""The one pager of a device, whose budget follows what ComfyUI offers and asks back."""

import functools
import math
import os
import weakref

import torch
from comfy import model_management
from torch import nn

import libpager
import libpager.torch

_LIMIT_VARIABLE = "PAGER_COMFYUI_BUDGET"
_NO_LIMIT = 2**62
# Some ComfyUIs reserve nothing, and the weights would then not give way to activations.
_LEAST_HEADROOM = 512 << 20

_by_device: "weakref.WeakValueDictionary[torch.device, SharedBudget]" = (
    weakref.WeakValueDictionary()
)


class SharedBudget:
    """It lives as long as one of its models does.

    ComfyUI counts in memory that is free now, and a pager takes its memory only as weights are
    used. So each change starts from what the pager holds, not from its last budget.
    """

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._pager = libpager.Pager(_NO_LIMIT, str(device))
        self._pager.headroom = max(int(model_management.extra_reserved_memory()), _LEAST_HEADROOM)
        self._loaded_sizes = weakref.WeakKeyDictionary[nn.Module, int]()
        self._budget = 0
        self._left_free = 0.0

    @classmethod
    def of(cls, device: torch.device) -> "SharedBudget":
        return _by_device.get(device) or _by_device.setdefault(device, cls(device))

    def page(self, module: nn.Module) -> None:
        """It takes no memory yet, but its largest weight may raise the smallest budget."""
        self._pager.budget = _NO_LIMIT
        try:
            libpager.torch.page(module, self._pager)
        finally:
            self._set(self._budget)

    def offer(self, module: nn.Module, more: float) -> None:
        """ComfyUI is about to run `module`, and can spare that many bytes more, or fewer."""
        self._left_free = model_management.get_free_memory(self._device) - more
        self._set(min(self._held() + more, _limit(self._smallest())))
        self._loaded_sizes[module] = libpager.torch.stats(module)["model_bytes"]
        if self.promised() > 0:
            model_management.soft_empty_cache()  # ComfyUI counts PyTorch's cache as free.

    def reconsider(self) -> None:
        """Models that were loaded since the last offer may have been given the same memory."""
        spare = model_management.get_free_memory(self._device) - self._left_free
        if self._held() + spare < self._budget:
            self._set(self._held() + spare)

    def give_back(self, wanted: float) -> int:
        """Returns how many bytes that freed."""
        before = self._held()
        self._set(before - wanted)
        return max(before - self._held(), 0)

    def withdraw(self, module: nn.Module) -> None:
        self._loaded_sizes.pop(module, None)
        self._set(sum(map(held_by, self._loaded_sizes)))

    def promised(self) -> int:
        """Memory that looks free, but that the loaded models will take."""
        wanted = sum(self._loaded_sizes.values())
        return max(min(self._pager.budget, wanted) - self._held(), 0)

    def _set(self, wanted: float) -> None:
        self._budget = int(max(wanted, self._smallest()))
        self._pager.budget = self._budget

    def _held(self) -> int:
        return int(self._pager.stats()["device_bytes"])

    def _smallest(self) -> int:
        return max(int(self._pager.stats()["minimum_budget_bytes"]), 1)


def held_by(module: nn.Module) -> int:
    return int(libpager.torch.stats(module)["device_bytes"])


def _limit(smallest: int) -> int:
    text = os.environ.get(_LIMIT_VARIABLE, "")
    try:
        limit = _NO_LIMIT if text in ("", "auto") else _size(text)
    except libpager.InvalidArgumentError as error:
        raise libpager.InvalidArgumentError(f"{_LIMIT_VARIABLE}: {error}") from None
    if limit < smallest:
        raise libpager.BudgetTooSmallError(
            f"{_LIMIT_VARIABLE}: {text} is below the largest weight; "
            f"the smallest that works is {math.ceil(smallest / 2**20)}MiB"
        )
    return limit


@functools.cache
def _size(text: str) -> int:
    """Read as every other budget is."""
    return libpager.Pager(text, "host").budget
