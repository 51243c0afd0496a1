"""An edit that can be made again, and so needs no copy of its weights in RAM."""

import contextlib
import itertools
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from libpager._errors import BusyError, InvalidArgumentError
from libpager.torch._budget import is_disabled
from libpager.torch._content import Content, Derived, Origin, View, first_content, lock
from libpager.torch._conversion import layout_after
from libpager.torch._device import current_stream
from libpager.torch._layout import Layout, empty_window, window_at
from libpager.torch._modes import Plainly, never_compiled
from libpager.torch._settling import evict, settle
from libpager.torch._slots import Slot
from libpager.torch._storage import Paged, is_weight, origin_of, point_at, view_of

_C: Any = torch._C
Edit = Callable[..., torch.Tensor | Sequence[torch.Tensor]]
_MOST_STACKED = 8
"""Edits that run at each read, one within another. The result of that many is written."""


class _AsGiven:
    """An edit, under the modes of when it was given: it runs from deep in the dispatcher."""

    def __init__(self, edit: Edit) -> None:
        self._edit = edit
        self._is_inference = torch.is_inference_mode_enabled()
        self._keys = _C._dispatch_tls_local_include_set(), _C._dispatch_tls_local_exclude_set()

    def results(self, befores: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        made = self._edit(*befores)
        results = list(made) if isinstance(made, Sequence) else [made]
        if (found := _forms(results)) != (wanted := _forms(befores)):
            raise InvalidArgumentError(
                f"derive()'s edit must keep each weight's shape and dtype: it returned {found} "
                f"for {wanted}"
            )
        return results

    def write(self, weights: Sequence[torch.Tensor]) -> None:
        with self.modes():
            given = {one.untyped_storage()._cdata for one in weights}
            results = [
                one.clone() if one.untyped_storage()._cdata in given else one
                for one in self.results(weights)
            ]
            for weight, result in zip(weights, results, strict=True):
                weight.copy_(result)

    @contextlib.contextmanager
    def modes(self) -> Iterator[None]:
        with (
            torch.inference_mode(self._is_inference),
            torch.no_grad(),
            _C._ForceDispatchKeyGuard(*self._keys),
            _C._EnableTorchFunction(),
        ):
            yield


class _InSlots:
    """The pager has it applied each time it loads the slots, and keeps the result as it can."""

    def __init__(self, edit: _AsGiven, places: list[tuple[Slot, Layout]]) -> None:
        self._edit, self._device = edit, places[0][0].placement.device
        firsts = itertools.accumulate((len(slot.tensors) for slot, _ in places), initial=0)
        self._places = [
            (first, slot.lead, slot.size, layout)
            for first, (slot, layout) in zip(firsts, places, strict=False)
        ]

    def weakly(self) -> Callable[[list[int], bool], None]:
        """For the vbar, which the garbage collector cannot see into. The slots hold this."""
        held = weakref.ref(self)

        @never_compiled
        def apply(addresses: list[int], has_stream: bool) -> None:
            if (edit := held()) is not None:
                edit._apply(addresses, has_stream)

        return apply

    def _apply(self, addresses: list[int], has_stream: bool) -> None:
        with Plainly():
            weights = [
                layout.over(window_at(addresses[first] + lead, size, self._device))
                for first, lead, size, layout in self._places
            ]
        try:
            self._edit.write(weights)
        finally:
            if not has_stream and self._device.type == "cuda":
                torch.cuda.current_stream(self._device).synchronize()


class _Recipe:
    """Runs at each read. One call makes all the parts of a weight, which are read one by one."""

    _latest: "Callable[[], _Recipe | None]" = staticmethod(lambda: None)

    def __init__(self, edit: _AsGiven, befores: list[View]) -> None:
        self._edit, self.befores = edit, befores
        self.depth = 1 + max(_depth_of(one.content) for one in befores)
        self._unread: dict[tuple[int, int], torch.Tensor] = {}

    def copy_part(self, index: int, target: torch.Tensor) -> None:
        stream = current_stream(target.device)
        with self._edit.modes():
            part = self._unread.pop((stream, index), None)
            if part is None:
                parts = self._compute()
                part = parts[index]
                self._unread = {(stream, at): one for at, one in enumerate(parts) if at != index}
            target.copy_(part)

    def _compute(self) -> list[torch.Tensor]:
        if (earlier := _Recipe._latest()) is not None:
            earlier._unread = {}  # So that at most one weight waits outside the budget.
        _Recipe._latest = weakref.ref(self)
        return self._edit.results([content.plain(layout) for content, layout in self.befores])


class _Part(Derived):
    def __init__(self, recipe: _Recipe, index: int, layout: Layout) -> None:
        super().__init__(recipe.befores)
        self.recipe, self._index, self._layout = recipe, index, layout

    def compute(self, first: int, count: int) -> torch.Tensor:
        window = empty_window(self._layout.extent()[1], self.sources[0].content.device)
        self.recipe.copy_part(self._index, self._layout.over(window))
        return window[first : first + count]


def _depth_of(content: Content) -> int:
    return content.backing.recipe.depth if isinstance(content.backing, _Part) else 0


def derive(edit: Edit, *weights: torch.Tensor) -> None:
    """Changes paged weights by a function, such as adding a LoRA, with no need for a copy in RAM.

    From now on the `weights` are `edit(*what they were)`. The function is called when they are next
    read, and again whenever the result was not kept. `revert()` undoes it.

    Args:
        edit: A function that returns a tensor of the same shape and dtype for each weight, with the
            same bits every time. It must neither change nor keep its arguments, nor refer to
            `weights`.
        *weights: Paged parameters themselves, and not their `.data` or views of them.
    """
    if not callable(edit):
        raise InvalidArgumentError("derive() takes a function first, and then the weights")
    given = _AsGiven(edit)
    if not weights or not all(isinstance(one, torch.Tensor) for one in weights):
        raise InvalidArgumentError("derive() takes one or more tensors after the function")
    if len(set(map(id, weights))) < len(weights):
        raise InvalidArgumentError("derive() was given a weight twice: are two of them tied?")
    if is_disabled():
        copies = [one.detach().clone() for one in weights]
        given.write(copies)
        for weight, copy in zip(weights, copies, strict=True):
            weight.data = copy
        return
    paged = {one: home for one in weights if isinstance(one, Paged) and (home := origin_of(one))}
    if len(paged) < len(weights):
        raise InvalidArgumentError("derive() takes paged weights, and one of these is not")
    if not all(map(is_weight, paged)):
        raise InvalidArgumentError("derive() takes a parameter itself, not its .data or a view")
    with lock:
        if not _edit_in_slots(given, paged):
            _edit_at_each_read(given, paged)
    torch.autograd.graph.increment_version(weights)


def _edit_in_slots(edit: _AsGiven, weights: dict[Paged, Origin]) -> bool:
    """Returns False unless each is all of its slot, as it was paged, and they are pinned as one."""
    slots = [origin.slot for origin in weights.values()]
    vbar = slots[0].vbar
    if vbar is None or len(set(slots)) < len(slots):
        return False
    views = [view_of(weight) for weight in weights]
    for slot, (content, layout) in zip(slots, views, strict=True):
        is_whole = layout.is_dense() and layout.extent() == (0, slot.size) and slot.size > 0
        is_as_paged = content.backing is slot and content.lead == slot.lead and not slot.edited
        if not (is_whole and is_as_paged and (slot.vbar, slot.weight) == (vbar, slots[0].weight)):
            return False
    places = [(slot, view.layout) for slot, view in zip(slots, views, strict=True)]
    in_slots = _InSlots(edit, places)
    try:
        vbar.set_edit([tensor for slot in slots for tensor in slot.tensors], in_slots.weakly())
    except BusyError:
        return False
    for (weight, origin), (slot, layout) in zip(weights.items(), places, strict=True):
        evict(slot)
        slot.edited, slot.edit = True, in_slots
        content = first_content(slot)
        content.origin = origin
        point_at(weight, View(content, layout))
    return True


def _edit_at_each_read(edit: _AsGiven, weights: dict[Paged, Origin]) -> None:
    sources = {weight: view_of(weight) for weight in weights}
    for content, _ in sources.values():
        if _depth_of(content) >= _MOST_STACKED:
            content.lend().before = None
            settle(content)
    recipe = _Recipe(edit, list(sources.values()))
    for index, (weight, (source, before)) in enumerate(sources.items()):
        layout = layout_after(before, before.dtype)
        part = _Part(recipe, index, layout)
        content = Content(source.device, layout.extent()[1], part)
        content.home, content.origin = weights[weight].slot, weights[weight]
        point_at(weight, View(content, layout))


def _forms(values: Sequence[object]) -> str:
    return ", ".join(
        f"{one.dtype}{list(one.shape)}" if isinstance(one, torch.Tensor) else type(one).__name__
        for one in values
    )
