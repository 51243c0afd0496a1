"""The pager of one load, and the head start that it gets."""

import contextlib
import os

import torch

from libpager import _core
from libpager._errors import BudgetTooSmallError, Error, InvalidArgumentError
from libpager._pager import Pager, resolve_budget
from libpager.torch._device import choose_device
from libpager.torch._head_start import HeadStart
from libpager.torch._out_of_memory import share_with_pytorch
from libpager.torch._slots import Placement


def is_disabled() -> bool:
    return is_set("PAGER_DISABLE")


def is_set(switch: str) -> bool:
    text = os.environ.get(switch, "").strip().strip('"')  # cmd.exe leaves both in it.
    if text.lower() in ("", "0", "false", "no", "off"):
        return False
    if text.lower() in ("1", "true", "yes", "on"):
        return True
    raise InvalidArgumentError(f"{switch}: {text!r} is neither 0 nor 1")


class Budget:
    """What the caller asked for: "auto", a size, a share of the model, or a Pager to join."""

    def __init__(
        self, asked: int | str | Pager, device: str | torch.device | None, priority: int = 0
    ) -> None:
        if not isinstance(asked, Pager):
            resolve_budget(asked, 2**40)  # Report a typing error before a download, not after it.
        if not isinstance(priority, int) or not -(2**31) <= priority < 2**31:
            raise InvalidArgumentError(f"priority must be a 32-bit integer, not {priority!r}")
        self.device = choose_device(device, asked if isinstance(asked, Pager) else None)
        self._asked = asked
        self._priority = priority
        self._pager: Pager | None = None
        self._head_start: HeadStart | None = None

    @property
    def locks_files(self) -> bool:
        return self.device.type != "cpu" and not is_disabled()

    def start_early(self, path: str) -> None:
        """Whatever goes wrong here goes wrong again in open(), if it matters."""
        with contextlib.suppress(Error, OSError):
            self._head_start = HeadStart(path, lambda model: self._open([model], model.size)[1][0])
            # Memory that is free, or another model's, is not ours to take before we run.
            if not isinstance(self._asked, Pager) and self._asked != "auto":
                self._head_start.vbar.load()

    def open(self, models: list[_core.Model], size: int) -> tuple[Placement, list[_core.Vbar]]:
        """`size` is what a percentage is of."""
        head_start, self._head_start = self._head_start, None
        if head_start is not None and self._pager is not None:
            if head_start.can_serve(models):
                return self._placement(self._pager), [head_start.vbar]
            # What it holds, of its own or of another program's, would fill the budget.
            head_start.vbar.unload()
            with contextlib.suppress(BudgetTooSmallError):
                return self._open(models, size)
            del head_start  # The files' largest weight may not be the model's.
        return self._open(models, size)

    def _open(self, models: list[_core.Model], size: int) -> tuple[Placement, list[_core.Vbar]]:
        if isinstance(self._asked, Pager):
            self._pager = self._asked
        else:
            budget = resolve_budget(self._asked, size)
            if self._pager is None:
                self._pager = Pager(budget, str(self.device))
            else:
                self._pager.budget = budget
        placement = self._placement(self._pager)
        return placement, [placement.open(model) for model in models]

    def _placement(self, pager: Pager) -> Placement:
        share_with_pytorch(pager, self.device)
        return Placement(pager, self.device, self._priority)
