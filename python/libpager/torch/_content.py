"""The bytes that a paged tensor and its views share, and the three places where they can be.

They are in a slot of a vbar; or resident, in PyTorch's own memory, while someone needs them there;
or derived, and then computed from other contents each time they are read.
"""

import contextlib
import itertools
import threading
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import torch

from libpager import _core
from libpager._errors import BudgetTooSmallError, BusyError
from libpager.torch._files import confirm_reads
from libpager.torch._layout import LARGEST_ALIGNMENT, Layout, empty_window
from libpager.torch._modes import Plainly, is_capturing
from libpager.torch._out_of_memory import with_room
from libpager.torch._slots import Placement, Slot, declare

_Result = TypeVar("_Result")
_C: Any = torch._C

NO_ROOM = (BudgetTooSmallError, BusyError)
_MOST_OPERANDS = 1024

lock = threading.RLock()
"""Held to change a backing, and to take an alias of a resident one."""

waiting: "weakref.WeakKeyDictionary[Content, None]" = weakref.WeakKeyDictionary()
"""The contents of weights that are not where they belong, the latest last."""

_residents_in: "weakref.WeakKeyDictionary[torch.UntypedStorage, weakref.WeakSet[Resident]]" = (
    weakref.WeakKeyDictionary()
)


class View(NamedTuple):
    content: "Content"
    layout: Layout


class Origin(NamedTuple):
    """How a weight was paged."""

    slot: Slot
    layout: Layout
    recipe: "Derived | None" = None
    """Set if it was never in a slot itself, and is computed from that one among others."""
    loaded_as: torch.dtype | None = None
    """Set if its loader converted it, and the slot has the file's dtype."""


@dataclass(eq=False)
class Resident:
    window: torch.Tensor
    is_ours: bool
    """Other memory may be a NumPy array's or a file's, whose holders PyTorch does not count."""
    before: "Slot | Derived | None" = None
    """Where the bytes were until they were lent."""
    replaces: tuple[View, Layout] | None = None
    """What the weight showed until it was given these, and how it views these. They may be just a
    conversion of that."""

    def __post_init__(self) -> None:
        self.storage = self.window.untyped_storage()
        self._has_unseen_holders = not self.is_ours and not self.storage.resizable()
        self._neighbours = _residents_in.setdefault(self.storage, weakref.WeakSet())
        self._neighbours.add(self)

    def is_held(self) -> bool:
        """Whether anything else can reach the memory."""
        if self._has_unseen_holders or (self.window.is_cpu and self.storage.is_shared()):
            return True
        # Other weights may lie in the same flat buffer. The storage's own object counts as one.
        if _C._storage_Use_Count(self.storage._cdata) > len(self._neighbours) + 1:
            return True
        return any(one is not self and one._meets(self) for one in list(self._neighbours))

    def _meets(self, other: "Resident") -> bool:
        (start, size), (other_start, other_size) = (
            Layout.of(one.window).extent() for one in (self, other)
        )
        return start < other_start + other_size and other_start < start + size


class Derived:
    """Before a source changes, what is derived from it becomes resident."""

    def __init__(self, sources: Sequence[View]) -> None:
        self.sources = sources

    def compute(self, first: int, count: int) -> torch.Tensor:
        """A new window of those bytes."""
        raise NotImplementedError

    def same_bytes_as(self) -> "Content | None":
        return None


class Content:
    def __init__(
        self,
        device: torch.device,
        size: int,
        backing: Slot | Resident | Derived,
        lead: int = 0,
    ) -> None:
        self.device, self.size, self.lead = device, size, lead
        self.home: Slot | None = None
        """The slot that its weight was paged into. None for what is nobody's weight."""
        self.origin: Origin | None = None
        """Set unless these are the bytes that the weight was paged with."""
        self.readers: set[Any] = set()
        """Custom operators that were seen to read it, and do no more."""
        self.attachments: dict[str, Any] = {}
        """What other parts of the binding keep for it."""
        self._dependents: weakref.WeakSet[Content] = weakref.WeakSet()
        self._operands: dict[Layout, _core.Operand] = {}
        self.reference = weakref.ref(self)
        self._enter(backing)

    def move_to(self, backing: Slot | Resident | Derived) -> None:
        """Which must have the same bytes."""
        self._enter(backing)
        if isinstance(backing, Slot):
            backing.occupant = self.reference
        self._forget_operands()
        _core.forget_operands()

    def _enter(self, backing: Slot | Resident | Derived) -> None:
        self.backing = backing
        if isinstance(backing, Derived):
            for source in backing.sources:
                source.content._dependents.add(self)

    def _forget_operands(self) -> None:
        self._operands = {}
        for dependent in list(self._dependents):
            dependent._forget_operands()

    @property
    def slot(self) -> Slot | None:
        """The one in an open vbar from which its bytes can be pinned, to read."""
        backing = self.backing
        if isinstance(backing, Slot):
            if backing.vbar is None and _core.is_in_scope() and not is_capturing(self.device):
                open_slots(backing.placement)
            return backing if backing.vbar is not None else None
        twin = backing.same_bytes_as() if isinstance(backing, Derived) else None
        return twin.slot if twin is not None and twin.lead == self.lead else None

    def operand(self, layout: Layout) -> _core.Operand | None:
        known = self._operands
        operand = known.get(layout)
        if operand is None and (slot := self.slot) is not None:
            if len(known) >= _MOST_OPERANDS:
                known.clear()
            operand = known[layout] = slot.operand(layout, self.size, self.lead, self.readers)
        return operand

    def plain(self, layout: Layout) -> torch.Tensor:
        """An alias if it is resident, and otherwise a copy of what `layout` spans."""
        with lock:
            if isinstance(self.backing, Resident):
                return layout.over(self.backing.window)
        start, size = layout.extent()
        first = start - start % LARGEST_ALIGNMENT
        return layout.starting_at(start - first).over(self.copy(first, start + size - first))

    def copy(self, first: int, count: int) -> torch.Tensor:
        """A new window of those bytes."""
        backing = self.backing
        if isinstance(backing, Derived) and count > 0:
            return backing.compute(first, count)
        window = with_room(self.device, lambda: empty_window(count, self.device, self.lead))
        if count == 0:
            return window
        with Plainly():
            unedited = self.unedited()
            if unedited is None or self.slot is not None:
                try:
                    return _read_pinned(window.copy_, [View(self, Layout.flat(first, count))])
                except NO_ROOM:
                    if unedited is None or is_capturing(self.device):
                        raise
            window.copy_(unedited.source_window(first, count))
        confirm_reads()
        return window

    def unedited(self) -> Slot | None:
        """A slot whose source on the host has its bytes."""
        backing = self.backing
        if isinstance(backing, Derived):
            twin = backing.same_bytes_as()
            return twin.unedited() if twin is not None else None
        return backing if isinstance(backing, Slot) and backing.is_as_its_source() else None

    def on_host(self) -> torch.Tensor:
        """A window on the CPU, only for reading. It costs no RAM if a file has the bytes."""
        if (slot := self.unedited()) is not None:
            return slot.source_window()
        window = empty_window(self.size, torch.device("cpu"))
        with Plainly():
            if self.slot is not None:
                return read(window.copy_, [View(self, Layout.flat(0, self.size))])
            return window.copy_(self.plain(Layout.flat(0, self.size)))

    def before_write(self) -> None:
        for dependent in list(self._dependents):
            backing = dependent.backing
            if isinstance(backing, Derived) and any(one.content is self for one in backing.sources):
                dependent.lend().before = None
            elif isinstance(backing, Resident) and isinstance(backing.before, Derived):
                backing.before = None
        self._dependents.clear()
        self.attachments.pop("saved", None)

    def lend(self) -> Resident:
        """Makes it resident. A weight is paged again once nobody else holds that memory."""
        with lock:
            if not isinstance(self.backing, Resident):
                self.before_write()
                before = self.backing if self.home is not None else None
                self.move_to(Resident(self.copy(0, self.size), is_ours=True, before=before))
                if self.home is not None:
                    waiting[self] = None
            assert isinstance(self.backing, Resident)
            return self.backing


def first_content(slot: Slot) -> Content:
    """That of the weight which was paged into the slot."""
    content = Content(slot.placement.device, slot.size, slot, slot.lead)
    content.home, slot.occupant = slot, content.reference
    return content


def derived_content(origin: Origin) -> Content:
    """That of a weight whose origin has a recipe."""
    assert origin.recipe is not None
    content = Content(origin.slot.placement.device, origin.layout.extent()[1], origin.recipe)
    content.home, content.origin = origin.slot, origin
    return content


def read(function: Callable[..., _Result], views: Sequence[View]) -> _Result:
    """Calls `function` with a plain tensor for each view. It must keep and write none."""
    try:
        return _read_pinned(function, views)
    except NO_ROOM:
        return function(*(content.plain(layout) for content, layout in views))


def _read_pinned(function: Callable[..., _Result], views: Sequence[View]) -> _Result:
    def attempt() -> _Result:
        backings = {content: content.backing for content, _ in views}
        operands = [content.operand(layout) for content, layout in views]
        others = itertools.compress(views, (operand is None for operand in operands))
        unpinned = iter([content.plain(layout) for content, layout in others])

        def call(pinned: list[torch.Tensor]) -> _Result:
            require_unmoved(backings)
            sources = unpinned, iter(pinned)
            return function(*(next(sources[operand is not None]) for operand in operands))

        return _core.call_pinned(call, [(one, False, ()) for one in operands if one is not None])

    while True:
        with contextlib.suppress(Moved):
            return with_room(views[0].content.device, attempt)


class Moved(Exception):
    """Another thread moved a content between a look at it and the pin."""


def require_unmoved(backings: dict[Content, Slot | Resident | Derived]) -> None:
    if any(content.backing is not backing for content, backing in backings.items()):
        raise Moved


def open_slots(placement: Placement) -> None:
    """What is too large for the budget stays resident, as any new parameter would."""
    with lock:
        pairs = ((slot, slot.occupant()) for slot in list(placement.unopened))
        contents = {slot: one for slot, one in pairs if one is not None and one.backing is slot}
        if not contents:
            return
        slots = sorted(contents, key=lambda slot: slot.declaration.rank)
        while slots:
            try:
                vbar = placement.open(declare([slots])[0])
                break
            except BudgetTooSmallError:
                largest = max(slots, key=lambda slot: slot.size)
                slots.remove(largest)
                window = empty_window(largest.size, placement.device, largest.lead)
                with Plainly():
                    window.copy_(largest.source_window())
                confirm_reads()
                contents[largest].move_to(Resident(window, is_ours=True))
        for slot in slots:
            slot.vbar = vbar
        placement.unopened -= contents.keys()
        _core.forget_operands()
