"""Addresses for kernels that PyTorch does not launch, each leased until its scope ends.

A scope is a call of a module or of an autograd node, or lease().
"""

import contextlib
import gc
from collections.abc import Collection, Iterator
from typing import Any

import torch

from libpager import _core
from libpager._errors import InvalidArgumentError, UnsupportedError
from libpager.torch._budget import is_set
from libpager.torch._content import NO_ROOM, Content, Resident, View
from libpager.torch._device import current_stream
from libpager.torch._layout import Layout, window_at
from libpager.torch._modes import Plainly, is_capturing, never_compiled
from libpager.torch._out_of_memory import with_room
from libpager.torch._settling import settle
from libpager.torch._slots import Slot
from libpager.torch._storage import Paged, address_outside_a_scope, set_data, view_of

_C: Any = torch._C


class _Held:
    """Bytes of a content, at one address until end(): pinned, resident, or else a copy."""

    def __init__(self, content: Content, span: Layout, stream: int, may_pin: bool) -> None:
        self.content, self.span, self.stream = content, span, stream
        self.is_resident = isinstance(content.backing, Resident)
        self._lease: _core.Lease | None = None
        self._exports: list[torch.UntypedStorage] = []
        self._window: torch.Tensor | None = None
        self.start = self._take(may_pin)
        """The address that the content's first byte would have."""

    @property
    def is_pinned(self) -> bool:
        return self._lease is not None

    def _take(self, may_pin: bool) -> int:
        if may_pin and (operand := self.content.operand(self.span)) is not None:
            try:
                self._lease = with_room(self.content.device, lambda: _core.Lease(operand))
            except NO_ROOM:
                if is_capturing(self.content.device):
                    raise
        self._window = self._lease.tensor() if self._lease else self.content.plain(self.span)
        return self._window.data_ptr() - self.span.offset

    def covers(self, content: Content, span: Layout, stream: int) -> bool:
        return (
            (self.content, self.stream) == (content, stream)
            and self.span.offset <= span.offset
            and span.offset + span.shape[0] <= self.span.offset + self.span.shape[0]
            and self.is_resident == isinstance(content.backing, Resident)
        )

    def export(self, layout: Layout) -> torch.Tensor:
        """A plain tensor, for a library that will hold it."""
        if self.is_resident:
            return self.content.plain(layout)
        window = window_at(self.start, self.content.size, self.content.device)
        self._exports.append(window.untyped_storage())
        return layout.over(window)

    def pause(self) -> None:
        """A write needs its weight to itself."""
        if self._lease is not None:
            self._lease.end()

    def resume(self) -> None:
        if self._lease is not None:
            self._lease = None
            if self._take(may_pin=True) != self.start:
                raise UnsupportedError(
                    "a paged tensor was edited while its address was leased, and has moved: "
                    "edit it first, or use libpager.torch.lease(tensor, write=True)"
                )
        elif not self.is_resident and self._window is not None:
            with Plainly():
                self._window.copy_(self.content.plain(self.span))

    @never_compiled
    def end(self) -> None:
        self.pause()
        self._window = None
        if self.is_resident:
            settle(self.content)
        elif self._is_kept() and is_set("PAGER_CHECK"):
            gc.collect()
            if self._is_kept():
                name = self.content.home and self.content.home.declaration.name
                raise UnsupportedError(f"an export of '{name}' was kept beyond its lease")

    def _is_kept(self) -> bool:
        return any(_C._storage_Use_Count(storage._cdata) > 1 for storage in self._exports)


class _ForWriting:
    """Marks the scope of lease(write=True)."""

    def end(self) -> None:
        pass


def _hold(view: View) -> _Held:
    content, layout = view
    scopes = _core.scopes()
    # A cast that is still only a view belongs to its caller, who may write to it.
    if content.home is None or any(type(one) is _ForWriting for one in scopes[-1]):
        content.lend()
    slot = content.slot
    span = Layout.flat(*layout.extent()) if slot and slot.routed else Layout.flat(0, content.size)
    stream = current_stream(content.device)
    earlier = [one for scope in scopes for one in scope if type(one) is _Held]
    for held in earlier:
        if held.covers(content, span, stream):
            return held
    held = _Held(content, span, stream, slot is not None and _leaves_room(slot, span, earlier))
    scopes[-1].append(held)
    return held


def _leaves_room(slot: Slot, span: Layout, earlier: list[_Held]) -> bool:
    """For the call's other work. Code that only compares addresses takes one of every weight."""
    pins = [(one.content.slot or slot, one.span) for one in earlier if one.is_pinned]
    sizes = {
        (one.vbar, one.weight, part if one.routed else None): part.shape[0]
        if one.routed
        else one.weight_size
        for one, part in (*pins, (slot, span))
    }
    if len(sizes) == 1:
        return True
    stats, taken = slot.placement.pager.stats(), sum(sizes.values())
    # A quarter more, for the pages at their ends.
    fits = taken * 5 // 4 + 2 * stats["minimum_budget_bytes"] <= stats["budget_bytes"]
    return fits or is_capturing(slot.placement.device)


def address_of(tensor: Paged) -> int:
    view = view_of(tensor)
    start, size = view.layout.extent()
    if size == 0:
        return 0
    if _core.is_in_scope():
        return _hold(view).start + start
    if view.content.home is None:
        view.content.lend()
    return address_outside_a_scope(view.content) + start


def exported(tensor: Paged) -> torch.Tensor:
    """A plain alias. It is lent where its use may outlast a scope: autograd may save it."""
    is_recorded = torch.is_grad_enabled() and not is_capturing(tensor.device)
    return _leased(tensor) if _core.is_in_scope() and not is_recorded else lent(tensor)


def _leased(tensor: Paged) -> torch.Tensor:
    view = view_of(tensor)
    return _hold(view).export(view.layout)


def lent(tensor: Paged) -> torch.Tensor:
    """A plain alias, which keeps the weight resident for as long as it lives."""
    content, layout = view_of(tensor)
    content.lend()
    return content.plain(layout)


@contextlib.contextmanager
def rewriting(contents: Collection[Content]) -> Iterator[None]:
    """The addresses that this thread has leased of them show what is written within it."""
    scopes = _core.scopes()
    leased = [one for scope in scopes for one in scope if getattr(one, "content", 0) in contents]
    for held in leased:
        held.pause()
    try:
        yield
    finally:
        for held in leased:
            held.resume()


class Lease:
    """What lease() returns."""

    def __init__(self, tensors: tuple[torch.Tensor, ...], write: bool) -> None:
        self._tensors, self._write = tensors, write
        self._entered: list[tuple[int, list[tuple[Paged, torch.Tensor, int]]]] = []

    @never_compiled
    def __enter__(self) -> tuple[torch.Tensor, ...]:
        made: list[tuple[Paged, torch.Tensor, int]] = []
        self._entered.append((_core.open_scope(), made))
        try:
            if self._write:
                _core.scopes()[-1].append(_ForWriting())
            for tensor in self._tensors:
                if isinstance(tensor, Paged):
                    with torch.inference_mode(False):  # So that it counts its edits.
                        plain = _leased(tensor)
                    made.append((tensor, plain, plain._version))
        except BaseException:
            self.__exit__()
            raise
        ours = (plain for _, plain, _ in made)
        return tuple(next(ours) if isinstance(one, Paged) else one for one in self._tensors)

    @never_compiled
    def __exit__(self, *exception: object) -> None:
        scope, made = self._entered.pop()
        with Plainly():
            # What PyTorch is seen to have written is kept even without `write`.
            edits = [
                (tensor, plain.clone())
                for tensor, plain, version in made
                if plain._version != version and not self._write
            ]
            for _, plain, _ in made:  # The caller's names for them outlive the block.
                set_data(plain, plain.new_empty(0))
        _core.close_scope(scope)
        for tensor, values in edits:
            tensor.data.copy_(values)


def lease(*tensors: torch.Tensor, write: bool = False) -> Lease:
    """A context in which paged tensors have addresses, for your kernels on the current stream.

    A paged tensor has no memory of its own between operations. Inside this context, its
    `data_ptr()` is real until the context ends. Do not keep an address for longer.

    Args:
        *tensors: The tensors to bring to the device at once. Any other paged tensor is brought when
            its address is taken.
        write: Whether to keep what kernels write at those addresses.

    Returns:
        A context manager that gives a tuple, with a plain tensor over each of `tensors`. Those over
        paged tensors are emptied when it ends.
    """
    for tensor in tensors:
        if not isinstance(tensor, torch.Tensor):
            raise InvalidArgumentError(f"lease() takes tensors, not a {type(tensor).__name__}")
    return Lease(tensors, write)
