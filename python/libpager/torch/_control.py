"""What can be asked of a paged model, or changed, while it runs."""

from typing import Any

import torch

from libpager import _core
from libpager._errors import InvalidArgumentError
from libpager._pager import Pager, resolve_budget
from libpager.torch._budget import is_disabled
from libpager.torch._content import Content, Derived, open_slots
from libpager.torch._modules import paged_tensors, roots_of
from libpager.torch._settling import settle_all
from libpager.torch._slots import Slot
from libpager.torch._storage import content_of

_ADDING_UP = (
    *("device_bytes", "loaded_bytes", "resident_bytes", "ring_bytes", "streamed_bytes_per_step"),
    *("overlay_bytes", "spilled_bytes", "packed_bytes"),
    *("uploaded_bytes", "staged_bytes", "disk_bytes", "decoded_bytes"),
)
_FETCHES = ("missed", "prompt", "guessed")


def slots_of(content: Content) -> list[Slot]:
    """Those that its bytes come from, or will go back to."""
    backing = content.backing
    if isinstance(backing, Derived):
        return [slot for source in backing.sources for slot in slots_of(source.content)]
    slot = backing if isinstance(backing, Slot) else content.home
    return [] if slot is None else [slot]


def slots_in(model: Any) -> list[Slot]:
    """They all have their vbars. Empty only if paging is disabled."""
    settle_all()
    contents = [content_of(tensor) for tensor in paged_tensors(roots_of(model))]
    unopened = (slot for one in contents for slot in slots_of(one) if slot.vbar is None)
    for placement in {slot.placement for slot in unopened}:
        open_slots(placement)
    found = dict.fromkeys(slot for one in contents for slot in slots_of(one))
    if not found and not is_disabled():
        raise InvalidArgumentError(
            f"this {type(model).__name__} is not paged: use libpager.torch.page or from_pretrained"
        )
    return list(found)


def vbars_of(slots: list[Slot]) -> list[_core.Vbar]:
    return list(dict.fromkeys(slot.vbar for slot in slots if slot.vbar is not None))


def stats(model: Any) -> dict[str, Any]:
    """Returns the memory and traffic of a paged model.

    Args:
        model: A paged module, or a pipeline, which gives the figures of its whole pager.

    Returns:
        A dict with "device", "experts" and the fields of :c:struct:`pager_stats`, such as
        "peak_device_bytes". "experts" is a dict of the fields of :c:struct:`pager_experts_stats`,
        or None if the model has no expert cache.
    """
    slots = slots_in(model)
    if not slots:
        return _core.empty_stats("none") | {"experts": None}
    vbars = vbars_of(slots)
    fields = vbars[0].stats() if len(vbars) == 1 else _pager_of(model, slots).stats()
    if len(vbars) > 1 and isinstance(model, torch.nn.Module):  # Weights that came later.
        each = [vbar.stats() for vbar in vbars]
        fields |= {name: sum(one[name] for one in each) for name in _ADDING_UP}
    fields["model_bytes"] = sum(slot.size for slot in slots)
    fields["experts"] = next(filter(None, (vbar.expert_stats() for vbar in vbars)), None)
    if experts := fields["experts"]:
        fields["uploaded_bytes"] += sum(experts[f"{one}_bytes"] for one in _FETCHES)
    return fields


def check_files(model: Any) -> None:
    """Waits for the steps so far, and checks that the model's files did not change under them.

    On Linux, libpager normally holds a writer back until it is safe. This call adds something only
    where the system does not allow that, as for another user's files.

    Args:
        model: A paged module or pipeline.

    Raises:
        libpager.BadFileError: A file has changed.
    """
    slots = slots_in(model)
    for device in {slot.placement.device for slot in slots if slot.placement.device.type == "cuda"}:
        torch.cuda.synchronize(device)
    for vbar in vbars_of(slots):
        vbar.check_files()


def set_budget(model: Any, budget: int | str) -> None:
    """Changes how much device memory a model's weights may take, at any time.

    Args:
        model: A paged module or pipeline. If it shares a `libpager.Pager`, the budget changes for
            all of that Pager's models.
        budget: "auto", bytes, a size such as "8GiB", or a share of this model such as "25%".

    Raises:
        libpager.BudgetTooSmallError: The budget cannot hold the largest weight.
    """
    if slots := slots_in(model):
        _pager_of(model, slots).budget = resolve_budget(budget, sum(slot.size for slot in slots))


def unload(model: Any) -> None:
    """Frees the device memory of a model's weights. They keep edits, and return as they are used.

    Args:
        model: A paged module or pipeline.
    """
    for vbar in vbars_of(slots_in(model)):
        vbar.unload()


def _pager_of(model: Any, slots: list[Slot]) -> Pager:
    pager, *others = {slot.placement.pager for slot in slots}
    if others:
        raise InvalidArgumentError(f"this {type(model).__name__} holds models of several pagers")
    return pager
