"""The layers of fused experts in one vbar, and the cache on the device that serves them."""

import bisect
import collections
import itertools
import threading
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import torch

from libpager import _core
from libpager._errors import BudgetTooSmallError
from libpager.torch._layout import Layout, window_at
from libpager.torch._modes import is_capturing
from libpager.torch._routers import Router
from libpager.torch._slots import Slot

_Result = TypeVar("_Result")
_Range = tuple[int, int, int]
# Where a token has fewer, a wrong expert takes far longer to cross than a layer computes.
_FEWEST_TO_GUESS = 4


class Form(NamedTuple):
    """What the layers of one cache have in common, for one of their stacks."""

    name: str
    layout: Layout
    parts: tuple[int, ...]
    """The sizes of the pieces that make up an expert."""


def form_of(name: str, layout: Layout, slot: Slot) -> Form | None:
    """Nothing unless its experts are all pieced alike."""
    parts = {tuple(size for *_, size in ranges) for ranges in _ranges_of(slot, layout.shape[0])}
    return Form(name, layout, parts.pop()) if len(parts) == 1 else None


def _ranges_of(slot: Slot, experts: int) -> list[list[_Range]]:
    starts = [0, *itertools.accumulate(extent.size for extent in slot.extents)]
    size = slot.size // experts
    ranges: list[list[_Range]] = [[] for _ in range(experts)]
    for start, end in itertools.pairwise(sorted({*starts, *range(0, slot.size, size)})):
        piece = bisect.bisect(starts, start) - 1
        ranges[start // size].append((slot.tensors[piece], start - starts[piece], end - start))
    return ranges


class Mixture:
    def __init__(
        self,
        forms: Sequence[Form],
        layers: Sequence[Sequence[Slot]],
        routers: Sequence[Router | None],
    ) -> None:
        """Each layer has a slot for each form."""
        first = layers[0][0]
        assert first.vbar is not None
        self.forms, self._vbar, self._device = forms, first.vbar, first.placement.device
        self._experts, self._layers = forms[0].layout.shape[0], len(layers)
        self._routers = [*routers, None]
        self._ranges = [
            one
            for layer in layers
            for expert in zip(*(_ranges_of(slot, self._experts) for slot in layer), strict=True)
            for ranges in expert
            for one in ranges
        ]
        self.lock = threading.RLock()
        """Held from is_cached() to the end of call()."""
        self._is_cached: bool | None = None
        self._lacks_room = False
        # The ids of one must last until the next pin has been made.
        self._guesses: collections.deque[torch.Tensor | None] = collections.deque(maxlen=2)
        self._banks: dict[tuple[int, ...], dict[str, torch.Tensor]] = {}
        first.placement.pager._mixtures.add(self)

    def is_cached(self, routed: int) -> bool:
        """It opens the cache if it can, for tokens of so many experts each."""
        if self._is_cached is None and not self._lacks_room:
            self._open(min(routed, self._experts))
        return bool(self._is_cached)

    def close(self) -> None:
        """Until the next step, and unless a graph uses the cache."""
        with self.lock:
            if self._is_cached and self._vbar.close_experts():
                self._is_cached = None

    def note_new_budget(self) -> None:
        self._lacks_room = False

    def _open(self, routed: int) -> None:
        banks = [bank for bank, form in enumerate(self.forms) for _ in form.parts]
        try:
            self._vbar.open_experts(self._layers, self._experts, routed, self._ranges, banks)
        except BudgetTooSmallError:
            self._lacks_room = True
            return
        self._is_cached = pays(self._vbar.expert_stats()["cached_layers"])
        if not self._is_cached:
            self._vbar.close_experts()

    def guess(self, layer: int, hidden: torch.Tensor, routed: int) -> torch.Tensor | None:
        """The ids that it will probably ask for, where knowing them early pays.

        Outside a graph, Python takes longer to launch a guess than the guess saves.
        """
        router = self._routers[layer]
        if router is None or routed < _FEWEST_TO_GUESS or not is_capturing(self._device):
            return None
        cache = self._vbar.expert_stats()
        misses_often = 3 * cache["cached_slots"] <= self._layers * self._experts
        routers_stay = self._vbar.stats()["ring_bytes"] == 0
        return (
            router.guess(hidden, routed, self._experts) if misses_often and routers_stay else None
        )

    def call(
        self,
        function: Callable[[dict[str, torch.Tensor], torch.Tensor], _Result],
        layer: int,
        ids: torch.Tensor,
        gathers: bool,
        guess: torch.Tensor | None,
    ) -> _Result:
        """`function` gets plain stacks and their ids. If it only gathers, those are the slots."""
        ids = ids.contiguous()
        slots = torch.empty_like(ids) if gathers else ids
        self._guesses.append(guess)
        return _core.call_with_experts(
            lambda banks: function(self._tensors_over(banks), slots),
            self._vbar,
            layer,
            ids.data_ptr(),
            slots.data_ptr() if gathers else 0,
            ids.numel(),
            ids.itemsize,
            guess.data_ptr() if guess is not None and guess.numel() == ids.numel() else 0,
        )

    def _tensors_over(self, banks: tuple[int, ...]) -> dict[str, torch.Tensor]:
        """`banks` is their number of slots, and then their addresses."""
        if (known := self._banks.get(banks)) is not None:
            return known
        if len(self._banks) > 2 * self._layers:
            self._banks.clear()
        count, *addresses = banks
        tensors = {}
        for (name, layout, parts), address in zip(self.forms, addresses, strict=True):
            window = window_at(address, count * sum(parts), self._device)
            tensors[name] = layout._replace(shape=(count, *layout.shape[1:])).over(window)
        self._banks[banks] = tensors
        return tensors


def pays(cached_layers: int) -> bool:
    """Where the host has to fetch every layer, pinning by range saves it a copy."""
    return cached_layers > 0
