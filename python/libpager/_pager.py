"""One device and one budget."""

import operator
import sys
import weakref
from typing import Any

from libpager import _core
from libpager._errors import BudgetTooSmallError, InvalidArgumentError


def parse_size(size: int | str, whole: int = 0) -> int:
    """Reads bytes or a size such as "8GiB". A percentage is of `whole`, and needs one."""
    if isinstance(size, str):
        return _core.parse_size(size, whole)
    is_integer = hasattr(size, "__index__") and not isinstance(size, bool)
    if not is_integer or not 0 <= size < 2**63:
        raise InvalidArgumentError(
            f'{size!r} is not a size: give bytes as an int, or a string such as "8GiB" or "25%"'
        )
    return operator.index(size)


def resolve_budget(budget: int | str, whole: int) -> int | str:
    """What a Pager takes, which is no percentage: bytes or "auto"."""
    return "auto" if budget == "auto" else parse_size(budget, whole)


def _to_core(budget: int | str) -> int:
    return _core.BUDGET_AUTO if budget == "auto" else parse_size(budget)


def host_budget_to_core(host_budget: int | str | None, whole: int = 0) -> int:
    """The core takes 0 for automatic, and refuses any other that is too small."""
    if host_budget is None:
        return 0
    size = parse_size(host_budget, whole)
    if size == 0:
        raise InvalidArgumentError("the host budget is zero; None chooses from the RAM available")
    return size


def gpu_vendor() -> str:
    """The pager's name for what PyTorch calls "cuda", which in a ROCm build is an AMD card."""
    version = getattr(sys.modules.get("torch"), "version", None)
    return "hip" if getattr(version, "hip", None) else "cuda"


class Pager:
    """A hard budget of memory on one device, for the models that are loaded into it.

    Give it as the `budget` of `libpager.torch.from_pretrained()` or `libpager.torch.page()`, to
    share it among models or to set the options below. Its memory is freed when it and its models
    are no longer referenced.

    Args:
        budget: The most device memory to take: bytes, a size such as "8GiB", or "auto" for whatever
            is free, less a `headroom`. A percentage is refused.
        device: "auto" (a GPU if there is one), "cpu" or "host", "cuda", "cuda:N", "hip", "hip:N",
            or a GPU's UUID. Once a ROCm build of PyTorch is imported, "cuda" means the AMD card.
        pinning_budget: The most bytes of the models to lock in RAM, from where the GPU copies them
            directly. With 0, the CPU copies every read through a small locked buffer. None takes
            `host_budget` if that is given, and otherwise chooses from the RAM available.
        memory_path: How weights get their device addresses: "auto" for the best that works, or
            "aliased", "unaliased" or "plain". :c:func:`pager_memory_path` describes them.
        host_budget: The most RAM for the models' files and for edits to weights, as bytes or a
            size. What it cannot hold is read from disk. None chooses from the RAM available.

    Raises:
        NoDeviceError: The device is not there, or cannot page.
    """

    def __init__(
        self,
        budget: int | str = "auto",
        device: str = "auto",
        pinning_budget: int | str | None = None,
        memory_path: str = "auto",
        host_budget: int | str | None = None,
    ) -> None:
        pinning = 0 if pinning_budget is None else parse_size(pinning_budget) or _core.NO_PINNING
        name = str(device)  # A torch.device prints as its name.
        if name.startswith("cuda"):
            name = name.replace("cuda", gpu_vendor(), 1)
        self._handle = _core.Pager(
            name, _to_core(budget), pinning, str(memory_path), host_budget_to_core(host_budget)
        )
        self._mixtures: weakref.WeakSet[Any] = weakref.WeakSet()

    @property
    def budget(self) -> int:
        """The budget now, in bytes.

        Set it at any time, also while models run, to bytes, a size or "auto". One that cannot hold
        the largest weight raises `BudgetTooSmallError`.
        """
        return int(self.stats()["budget_bytes"])

    @budget.setter
    def budget(self, budget: int | str) -> None:
        try:
            self._handle.set_budget(_to_core(budget))
        except BudgetTooSmallError:  # A mixture can do without the room of its expert cache.
            for mixture in list(self._mixtures):
                mixture.close()
            self._handle.set_budget(_to_core(budget))
        for mixture in list(self._mixtures):
            mixture.note_new_budget()

    @property
    def headroom(self) -> int:
        """Bytes of the device that are kept free, by lowering the budget as others take memory.

        Set it to bytes or a size. An "auto" budget starts with an eighth of what is free, and at
        least 1 GiB or a quarter of it, whichever is less.
        """
        return int(self.stats()["headroom_bytes"])

    @headroom.setter
    def headroom(self, headroom: int | str) -> None:
        self._handle.set_headroom(parse_size(headroom))

    @property
    def device(self) -> str:
        """The name of the device that it pages on.

        It is "host" for the CPU, "cuda:N" or "hip:N".
        """
        return self._handle.device

    @property
    def memory_path(self) -> str:
        """The memory path in use, which is "aliased", "unaliased" or "plain"."""
        return self._handle.memory_path

    def stats(self) -> dict[str, Any]:
        """Returns the memory and traffic of all of its models together.

        The keys are "device" and the fields of :c:struct:`pager_stats`, such as "device_bytes".
        """
        return self._handle.stats()

    def __repr__(self) -> str:
        return f"libpager.Pager({self.budget}, device={self.device!r})"
