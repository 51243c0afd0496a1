"""Pages a weight again that was lent or given other data, once nobody else holds that memory."""

import itertools
from collections.abc import Container, Iterable

import torch

from libpager import _core
from libpager.torch._content import NO_ROOM, Content, Derived, Resident, View, lock, read, waiting
from libpager.torch._conversion import Conversion
from libpager.torch._layout import Layout
from libpager.torch._modes import Plainly, is_capturing
from libpager.torch._out_of_memory import with_room
from libpager.torch._slots import Slot, Source

_LATEST = 4
_COMPARED_AT_ONCE = 256 << 20


def settle_all() -> None:
    for content in list(waiting):
        settle(content)


def settle_latest(in_use: Container[Content] = ()) -> None:
    """So that a loop over all weights, such as a merge, has only a few of them resident."""
    for reference in list(itertools.islice(reversed(waiting.keyrefs()), _LATEST)):
        if (content := reference()) is not None and content not in in_use:
            settle(content)


def settle(content: Content, *, is_ordered: bool = False) -> bool:
    """Returns whether it is paged again with the bytes that it had.

    `is_ordered` says that all work on its memory is on the current stream.
    """
    with lock, Plainly():
        backing, home = content.backing, content.home
        if content not in waiting or home is None or is_capturing(content.device):
            return False
        try:
            is_unchanged = False
            if isinstance(backing, Resident) and content.size > 0:
                if backing.is_held():
                    return False
                if content.device.type == "cuda" and not is_ordered:
                    torch.cuda.synchronize(content.device)  # Nothing says who used it last.
                is_unchanged = _go_back(content, backing)
                if not is_unchanged and content.device == home.placement.device:
                    _store(content, backing, home)
            elif isinstance(backing, Slot) and backing is not home and _fits(content, home):
                _return_home(content, backing, home)
        except NO_ROOM:  # Leases are in the way for now.
            return False
        del waiting[content]
        return is_unchanged


def _go_back(content: Content, resident: Resident) -> bool:
    before = resident.before or _as_conversion(content, resident)
    if before is None or (isinstance(before, Slot) and before.occupant() is not content):
        return False
    is_same = _has_bytes(
        Content(content.device, content.size, before, content.lead), resident.window
    )
    if is_same:
        content.move_to(before)
    return is_same


def _as_conversion(content: Content, resident: Resident) -> Derived | None:
    """As after `weight.data = weight.data.half()`."""
    if resident.replaces is None or content.lead != 0:
        return None
    source, layout = resident.replaces
    if isinstance(source.content.backing, Resident) or layout.shape != source.layout.shape:
        return None
    is_castable = layout.dtype == source.layout.dtype or all(
        one.is_floating_point for one in (layout.dtype, source.layout.dtype)
    )
    return Conversion(source, layout, content.device) if is_castable and layout.is_dense() else None


def _has_bytes(content: Content, window: torch.Tensor) -> bool:
    def is_equal(first: int) -> bool:
        part = window[first : first + _COMPARED_AT_ONCE]
        return read(part.equal, [View(content, Layout.flat(first, len(part)))])

    return all(map(is_equal, range(0, len(window), _COMPARED_AT_ONCE)))


def _store(content: Content, resident: Resident, home: Slot) -> None:
    slot = resident.before if isinstance(resident.before, Slot) else home
    # What was lent goes back where it was, unless other data has taken that.
    is_free = slot.occupant() is content or not isinstance(resident.before, Slot)
    resident.replaces = None
    if isinstance(resident.before, Derived):
        resident.before = None
    if is_free and _fits(content, slot):
        _write(content, slot, resident.window)
    else:
        content.move_to(_spare_slot(content, home, content.on_host()))


def _return_home(content: Content, slot: Slot, home: Slot) -> None:
    """As after `weight.data = backup`."""
    if slot.edited or slot.source is not home.source:
        _write(content, home, content.copy(0, content.size))
        return
    evict(home)
    revert_slots([home])
    content.move_to(home)


def _fits(content: Content, slot: Slot) -> bool:
    return slot.vbar is not None and content.size == slot.size and content.lead <= slot.lead


def _write(content: Content, slot: Slot, window: torch.Tensor) -> None:
    if slot.occupant() is not content:
        evict(slot)
    operand = slot.operand(Layout.flat(0, content.size), content.size, content.lead, set())

    def write(pinned: list[torch.Tensor]) -> None:
        slot.edited = True
        pinned[0].copy_(window)

    uses = [(operand, False, ())]
    with_room(content.device, lambda: _core.call_pinned(write, uses, _core.PIN_WRITE))
    slot.edit = None
    content.move_to(slot)


def evict(slot: Slot) -> None:
    """Views keep the old values when their weight is given other data, so they move out."""
    occupant = slot.occupant()
    if occupant is not None and occupant.backing is slot:
        spare = _spare_slot(occupant, slot, occupant.on_host() if slot.edited else slot.source)
        occupant.move_to(spare)
    slot.occupant = lambda: None


def revert_slots(slots: Iterable[Slot]) -> None:
    edited: dict[_core.Vbar, list[Slot]] = {}
    for slot in slots:
        if slot.edited and slot.vbar is not None:
            edited.setdefault(slot.vbar, []).append(slot)
    for vbar, its_slots in edited.items():
        vbar.revert([tensor for slot in its_slots for tensor in slot.tensors])
        for slot in its_slots:
            slot.edited, slot.edit = False, None


def _spare_slot(content: Content, like: Slot, source: Source) -> Slot:
    slot = Slot(like.declaration, content.size, content.lead, source)
    slot.placement = like.placement
    like.placement.unopened.add(slot)
    return slot
