"""The one pager of a device, whose weights give way to whatever else needs the memory."""

import contextlib
import contextvars
import math
import weakref
from collections.abc import Iterator
from typing import Any

import torch
from torch import nn

import libpager
import libpager.torch

from . import variables
from .startup import Declined

_LIMIT_VARIABLE = "PAGER_COMFYUI_BUDGET"
_NO_LIMIT = 2**62
# Some ComfyUIs reserve nothing, and the weights would then not give way to activations.
_LEAST_HEADROOM = 512 << 20

_by_device: "weakref.WeakValueDictionary[torch.device, SharedBudget]" = (
    weakref.WeakValueDictionary()
)
_counts_weights = contextvars.ContextVar("counts_weights", default=True)


class SharedBudget:
    """It lives as long as one of its models does."""

    reserved = 0
    """What ComfyUI has been told to keep free."""

    def __init__(self, device: torch.device) -> None:
        self._limit = read_limit() or _NO_LIMIT
        self._pager = libpager.Pager(self._limit, str(device))
        self._pager.headroom = max(self.reserved, _LEAST_HEADROOM)
        self._device = device
        self._last_to_run = 0

    @classmethod
    def of(cls, device: torch.device) -> "SharedBudget":
        return _by_device.get(device) or _by_device.setdefault(device, cls(device))

    def page(self, module: nn.Module) -> None:
        try:
            libpager.torch.page(module, self._pager)
        except libpager.BudgetTooSmallError as error:
            raise libpager.BudgetTooSmallError(f"{_LIMIT_VARIABLE}: {error}") from None

    def turn_to(self, module: nn.Module) -> None:
        """PyTorch keeps the last model's activations, for want of which this one would stream."""
        is_switch, self._last_to_run = self._last_to_run != id(module), id(module)
        figures = self.stats()
        is_short = figures["budget_bytes"] < figures["model_bytes"]
        if is_switch and is_short and self._device.type == "cuda":
            torch.cuda.empty_cache()
            self._pager.headroom = self._pager.headroom  # It looks now, before the first pin.

    def stats(self) -> dict[str, Any]:
        return self._pager.stats()

    def spare(self) -> int:
        """The memory of its weights, less that in which the largest has to run."""
        figures = self.stats()
        return max(int(figures["device_bytes"] - figures["minimum_budget_bytes"]), 0)

    def give_back(self, wanted: float) -> int:
        """Frees it now, for those whose allocations the pager cannot see. Returns how much."""
        held = self._held()
        if (given := min(math.ceil(wanted), self.spare())) > 0:
            try:
                self._pager.budget = held - given
            finally:
                self._pager.budget = self._limit
        return max(held - self._held(), 0)

    def _held(self) -> int:
        return int(self.stats()["device_bytes"])


def spare_on(device: torch.device) -> int:
    """What weights would give up if it were allocated."""
    budget = _by_device.get(device)
    return budget.spare() if budget is not None and _counts_weights.get() else 0


@contextlib.contextmanager
def nothing_spare() -> Iterator[None]:
    """For code that must see only the memory which is free now."""
    token = _counts_weights.set(False)
    try:
        yield
    finally:
        _counts_weights.reset(token)


def read_limit() -> int | None:
    text = variables.read(_LIMIT_VARIABLE)
    if text.lower() in ("", "auto"):
        return None
    try:
        return libpager.Pager(text, "host").budget  # Read as every other budget is.
    except (libpager.InvalidArgumentError, libpager.BudgetTooSmallError):
        raise Declined(f"{_LIMIT_VARIABLE} is {text!r}, and not a size such as 8GiB") from None
