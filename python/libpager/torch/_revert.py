"""Gives weights the bits that they were paged with."""

from typing import Any

import torch

from libpager._errors import BusyError, OutOfMemoryError, UnsupportedError
from libpager.torch._buffers import revert_buffers
from libpager.torch._content import (
    Content,
    Origin,
    View,
    derived_content,
    first_content,
    lock,
    waiting,
)
from libpager.torch._control import slots_in, vbars_of
from libpager.torch._conversion import converted, layout_after
from libpager.torch._layout import Layout
from libpager.torch._modules import modules_of, paged_tensors, roots_of
from libpager.torch._replaced import replaced_in, require_restorable, restore_parameters
from libpager.torch._settling import evict, revert_slots
from libpager.torch._slots import Slot
from libpager.torch._storage import (
    Paged,
    bare,
    content_of,
    like_it,
    origin_of,
    point_at,
    set_data,
    view_of,
)


def revert(model: Any) -> None:
    """Undoes every edit to a model's parameters and buffers, such as a merged LoRA, bit for bit.

    They keep the dtype, device and memory format that they have been converted to.

    Args:
        model: A paged module, with its children, or a pipeline.

    Raises:
        libpager.BusyError: It has edits, and a `lease()` or a running operation holds its weights.
        libpager.UnsupportedError: `PAGER_DISABLE` is set, so the first values were not kept.
    """
    roots = roots_of(model)
    modules = modules_of(roots)
    replaced = replaced_in(modules)
    if not replaced and not _is_paged(model):
        raise UnsupportedError("PAGER_DISABLE is set, so the weights' first bits were not kept")
    require_restorable(modules)
    homes = [origin for one in (*paged_tensors(roots), *replaced) if (origin := origin_of(one))]
    edited = [one.slot for one in homes if one.recipe is None and one.slot.edited]
    if any(vbar.stats()["leases"] for vbar in vbars_of(edited)):
        raise BusyError("cannot revert a model while its weights are leased")
    for tensor in paged_tensors(roots):
        if origin_of(tensor):  # Or new data that someone still holds would take the slot back.
            waiting.pop(content_of(tensor), None)
    restore_parameters(modules)
    pairs = [(one, origin) for one in paged_tensors(roots) if (origin := origin_of(one))]
    slots = list(dict.fromkeys(origin.slot for _, origin in pairs if origin.recipe is None))
    with lock:
        changed = [tensor for tensor, origin in pairs if _is_changed(tensor, origin)]
        forms = [(Layout.of(tensor), tensor.device) for tensor, _ in pairs]
        ours = {content_of(tensor) for tensor, _ in pairs}
        contents = {slot: _content_to_keep(slot, ours) for slot in slots}
        del ours
        firsts = [_first_view(origin, contents) for _, origin in pairs]
        # Conversions go first, or each would be computed and kept before its source changes.
        for (tensor, _), first in zip(pairs, firsts, strict=True):
            if view_of(tensor) != first:
                set_data(tensor, like_it(tensor, bare(first)))
        for slot, content in contents.items():
            if slot.edited:
                content.before_write()
        revert_slots(slots)
        for slot, content in contents.items():
            waiting.pop(content, None)
            content.move_to(slot)
        for (tensor, origin), first, form in zip(pairs, firsts, forms, strict=True):
            if (view := _in_present_form(first, origin, *form)) is not first:
                point_at(tensor, view)
    torch.autograd.graph.increment_version(changed)
    revert_buffers(modules)


def _is_paged(model: Any) -> bool:
    try:
        return bool(slots_in(model))
    except OutOfMemoryError:  # An edit is waiting for the RAM that a revert frees.
        return True


def _is_changed(tensor: Paged, origin: Origin) -> bool:
    return origin.slot.edited or content_of(tensor).backing is not (origin.recipe or origin.slot)


def _content_to_keep(slot: Slot, ours: set[Content]) -> Content:
    """Views of a weight follow it, and views of its earlier data keep their values."""
    occupant: Content | None = slot.occupant()
    may_stay = occupant in ours or not slot.edited
    if may_stay and occupant and occupant.backing is slot and occupant.lead == slot.lead:
        return occupant
    evict(slot)
    return first_content(slot)


def _first_view(origin: Origin, contents: dict[Slot, Content]) -> View:
    return View(derived_content(origin) if origin.recipe else contents[origin.slot], origin.layout)


def _in_present_form(view: View, origin: Origin, layout: Layout, device: torch.device) -> View:
    """Other data of another shape or kind of dtype was an edit, and no conversion."""
    first = view.layout
    is_cast = layout.dtype.is_floating_point and first.dtype.is_floating_point
    dtype = layout.dtype if is_cast else first.dtype
    is_reordered = layout.shape == first.shape and len(first.shape) > 2 and layout.is_dense()
    strides = layout.strides if is_reordered else first.strides
    if (dtype, strides, device) == (first.dtype, first.strides, view.content.device):
        return view
    result = layout_after(first, dtype)
    result = result._replace(strides=strides) if is_reordered else result
    content = converted(view, result, device)
    content.home, content.origin = origin.slot, origin
    return View(content, result)
