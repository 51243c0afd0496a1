"""The pager of one load, and the head start that it gets."""

import contextlib
import os

import torch

from libpager import _core
from libpager._errors import BudgetTooSmallError, Error, InvalidArgumentError
from libpager._pager import Pager, resolve_budget
from libpager.torch._device import choose_device, stream_getter


def is_disabled() -> bool:
    text = os.environ.get("PAGER_DISABLE", "")
    if text.lower() in ("", "0", "false", "no", "off"):
        return False
    if text.lower() in ("1", "true", "yes", "on"):
        return True
    raise InvalidArgumentError(f"PAGER_DISABLE: {text!r} is neither 0 nor 1")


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
        self._forerunner: _core.Vbar | None = None

    def start_early(self, path: str) -> None:
        """Starts to lock the checkpoint in RAM, while the framework is still building the model.

        The vbars of one pager share what is locked, so this one need never be pinned. Whatever goes
        wrong here goes wrong again in open(), if it matters.
        """
        with contextlib.suppress(Error):
            model = _core.Model(os.fsencode(path))
            self._forerunner = self._open([model], model.size)[1][0]
            # A copy that another program shares would fill the budget before the real vbar opens.
            self._forerunner.unload()

    def open(self, models: list[_core.Model], size: int) -> tuple[Pager, list[_core.Vbar]]:
        """`size` is what a percentage is of."""
        try:
            return self._open(models, size)
        except BudgetTooSmallError:
            if self._forerunner is None:
                raise
        finally:
            self._forerunner = None
        return self._open(models, size)  # The files' largest weight may not be the model's.

    def _open(self, models: list[_core.Model], size: int) -> tuple[Pager, list[_core.Vbar]]:
        if isinstance(self._asked, Pager):
            self._pager = self._asked
        else:
            budget = resolve_budget(self._asked, size)
            if self._pager is None:
                self._pager = Pager(budget, str(self.device))
            else:
                self._pager.budget = budget
        streams = stream_getter(self.device)
        vbars = [_core.Vbar(self._pager._handle, model, streams) for model in models]
        for vbar in vbars:
            vbar.set_priority(self._priority)
        return self._pager, vbars
