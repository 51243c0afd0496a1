"""The tensors of vbars, each of which holds the bytes of one storage."""

import collections
import functools
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

from libpager import _core
from libpager._pager import Pager
from libpager.torch._device import stream_getter
from libpager.torch._dtypes import name_of
from libpager.torch._files import Extent, join_windows, locate
from libpager.torch._layout import Layout, window_at
from libpager.torch._modes import Plainly, never_compiled
from libpager.torch._ram_files import move_to_files

_C: Any = torch._C

Source = tuple[Extent, ...] | torch.Tensor
"""Extents follow one another. There are several if a loader has joined tensors."""


class Declaration(NamedTuple):
    """What the pager is told of a tensor besides its bytes."""

    name: str
    weight: str
    flags: int
    layout: Layout
    rank: int
    """In the order of use."""
    came_from: torch.device


@dataclass(eq=False)
class Placement:
    """Where the weights of one call of page() go, then and later."""

    pager: Pager
    device: torch.device
    priority: int
    unopened: "weakref.WeakSet[Slot]" = field(default_factory=weakref.WeakSet)
    """Slots for bytes that came later, which get one vbar together when a step reads one."""

    def open(self, model: _core.Model) -> _core.Vbar:
        vbar = _core.Vbar(self.pager._handle, model, stream_getter(self.device))
        vbar.set_priority(self.priority)
        return vbar


@dataclass(eq=False)
class Slot:
    declaration: Declaration
    size: int
    lead: int
    """Bytes of the pager's tensor that come first, so that the rest is misaligned as it was."""
    source: Source
    """The bytes before any edit. A window moves to a file when the slot is declared."""
    on_moved: Callable[[torch.Tensor], None] | None = None
    placement: Placement = field(init=False)
    vbar: _core.Vbar | None = None
    tensors: range = range(0)
    """One for each extent."""
    weight: int = 0
    weight_size: int = 0
    """Of all the slots that are pinned with it."""
    edited: bool = False
    edit: object = None
    """Keeps alive what the vbar calls to repeat its edit."""
    occupant: Callable[[], Any] = lambda: None
    """A weak reference to the content that it holds."""
    stack: Any = None
    """If it holds a layer's experts: their Mixture, the layer's number there, and its Form."""

    @property
    def extents(self) -> tuple[Extent, ...]:
        """None until it is declared."""
        return self.source if isinstance(self.source, tuple) else ()

    @property
    def routed(self) -> bool:
        return self.declaration.flags == _core.TENSOR_ROUTED

    def is_as_its_source(self) -> bool:
        """A vbar may still have the bytes of a file that has changed, in a copy of it."""
        files = {extent.file for extent in self.extents} if self.vbar else ()
        return not self.edited and not any(file.has_changed() for file in files)

    def source_window(self, first: int = 0, count: int | None = None) -> torch.Tensor:
        """Only for reading. It is a copy if it has several extents."""
        count = self.size if count is None else count
        windows = (
            [one.window() for one in self.source]
            if isinstance(self.source, tuple)
            else [self.source]
        )
        if len(windows) > 1:
            return join_windows(windows, first, count)
        return Layout.flat(first, count).over(windows[0])

    def operand(self, layout: Layout, size: int, lead: int, readers: set[Any]) -> _core.Operand:
        """For a view of `size` bytes that start `lead` bytes into the slot."""
        assert self.vbar is not None
        start, count = layout.extent()
        make = functools.partial(_pinned_tensor, self.placement.device, size, lead, layout)
        extent = lead + start, count
        return _core.Operand(
            self.vbar, self.tensors[0], self.weight, make, extent, self.routed, readers
        )


def declare(models: list[list[Slot]]) -> list[_core.Model]:
    """Gives every slot a file. Each list is in its order of use, and is for one vbar."""
    in_memory = [slot for model in models for slot in model if not slot.extents]
    extents = locate([slot.source_window() for slot in in_memory])
    for slot, extent in zip(in_memory, extents, strict=True):
        if extent is not None and extent.offset >= slot.lead:
            slot.source = (extent,)
    move_to_files([slot for slot in in_memory if not slot.extents])
    for slot in in_memory:
        slot.on_moved = None
    return [_model_of(slots) for slots in models]


def _model_of(slots: list[Slot]) -> _core.Model:
    model, names, path_of = _core.Model(), set(), functools.cache(lambda file: file.name())
    sizes = collections.Counter[int]()
    for number, slot in enumerate(slots):
        name, weight, flags, layout, *_ = slot.declaration
        name = f"{name} ({number})" if name in names else name
        names.add(name)
        shape, lead = layout.shape if len(slot.extents) == 1 else (), slot.lead
        for piece, (file, offset, size) in enumerate(slot.extents):
            label = f"{name} (piece {piece})" if piece else name
            place = size + lead, path_of(file), offset - lead
            last, slot.weight = model.add_tensor(
                label, weight, name_of(layout.dtype), shape, *place, flags, continues=piece > 0
            )
            lead = 0
        slot.tensors = range(last + 1 - len(slot.extents), last + 1)
        sizes[slot.weight] += slot.size
    for slot in slots:
        slot.weight_size = sizes[slot.weight]
    return model


@never_compiled
def _pinned_tensor(
    device: torch.device,
    size: int,
    lead: int,
    layout: Layout,
    address: int,
    requires_grad: bool,
    as_view: bool,
) -> torch.Tensor:
    """A plain tensor over a lease's address. The extension keeps it for later leases.

    Under autocast it must be known as a view, or a converted copy of each weight would be kept,
    outside the budget. Otherwise one that is not is a little faster.
    """
    tensor = layout.over(window_at(address + lead, size, device))
    if not requires_grad:
        return tensor
    with Plainly(), _C._SetExcludeDispatchKeyGuard(_C.DispatchKey.ADInplaceOrView, False):
        # Even with autograd off, this decides which kernel matmul takes, and so the bits.
        tensor.requires_grad = True
        # view() would choose new strides for dimensions of one element, and so a memory format.
        return torch.ops.aten.alias.default(tensor) if as_view else tensor
