"""The pager of one load, and the head start that it gets."""

import contextlib
import os

import torch

from libpager import _core
from libpager._errors import BudgetTooSmallError, Error
from libpager._pager import Pager, parse_size
from libpager.torch._device import stream_getter


class Budget:
    """What the caller asked for: a size, a share of the model, or a Pager to join."""

    def __init__(self, asked: int | str | Pager, device: torch.device) -> None:
        if not isinstance(asked, Pager):
            parse_size(asked, 2**40)  # Report a typing error before a download, not after it.
        self.device = device
        self._asked = asked
        self._pager: Pager | None = None
        self._forerunner: _core.Vbar | None = None

    def start_early(self, path: str) -> None:
        """Starts to lock the checkpoint in RAM, while the framework is still building the model.

        The vbars of one pager share what is locked, so this one need never be pinned. Whatever goes
        wrong here goes wrong again in open(), if it matters.
        """
        if self.device.type == "cpu":
            return
        with contextlib.suppress(Error):
            model = _core.Model(os.fsencode(path))
            self._forerunner = self._open(model, model.size, [])

    def open(self, model: _core.Model, size: int, sources: list[torch.Tensor]) -> _core.Vbar:
        """`size` is what a percentage is of. `sources` own the memory that tensors come from."""
        try:
            return self._open(model, size, sources)
        except BudgetTooSmallError:
            if self._forerunner is None:
                raise
        finally:
            self._forerunner = None
        return self._open(model, size, sources)  # The files' largest weight may not be the model's.

    def _open(self, model: _core.Model, size: int, sources: list[torch.Tensor]) -> _core.Vbar:
        if isinstance(self._asked, Pager):
            self._pager = self._asked
        elif self._pager is None:
            self._pager = Pager(parse_size(self._asked, size), str(self.device))
        else:
            self._pager.budget = parse_size(self._asked, size)
        return _core.Vbar(self._pager._handle, model, sources, stream_getter(self.device))
