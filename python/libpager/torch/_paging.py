"""Moves the weights of modules into vbars."""

import functools
import itertools
import math
import os
import warnings
from collections.abc import Iterator
from typing import Any, TypeVar

import torch
from torch import nn

from libpager import _core
from libpager._errors import InvalidArgumentError, UnsupportedError
from libpager._pager import Pager
from libpager.torch._budget import Budget, is_disabled
from libpager.torch._buffers import remember_buffers, was_paged
from libpager.torch._compressed import keep_compressed
from libpager.torch._content import Origin, Resident, first_content, waiting
from libpager.torch._deferred import as_their_sources
from libpager.torch._files import join_windows, locate, mappings_of
from libpager.torch._fused_experts import find_mixtures
from libpager.torch._generation import guard_generation
from libpager.torch._joined import pieces_of
from libpager.torch._layout import Layout, lead_of
from libpager.torch._mapped import stands_for_a_copy
from libpager.torch._modes import Plainly
from libpager.torch._modules import held_tensors, modules_of, named_leaves, roots_of
from libpager.torch._mxfp4 import show_weights
from libpager.torch._order import SMALLEST_WEIGHT_BUFFER, Use, weights_in_order
from libpager.torch._patches import install, patch_modules
from libpager.torch._replaced import remember_parameters
from libpager.torch._slots import Declaration, Slot, declare
from libpager.torch._storage import (
    Paged,
    adopt,
    in_one_storage,
    is_plain,
    make_plain,
    origins,
    replace_data,
)
from libpager.torch._tensor import QuietPagedTensor
from libpager.torch._ties import Group, Member, group, with_outside_aliases
from libpager.torch._weights import Values, loaded_from
from libpager.torch._wrappers import companions, follow_leaves, leaves

_Model = TypeVar("_Model")

# These leave their fused kernels, and so their bits, if a weight has a __torch_function__.
_FUSED = (nn.MultiheadAttention, nn.TransformerEncoderLayer)


def page(
    module: _Model,
    budget: int | str | Pager = "auto",
    device: str | torch.device | None = None,
    *,
    weights: str | os.PathLike[str] | None = None,
    priority: int = 0,
) -> _Model:
    """Pages the weights of a module or a diffusers pipeline, in place, and returns it.

    From then on each weight is brought to the device when it is used, within the budget.
    Activations and gradients are PyTorch's own memory, outside it. If this raises, the module is as
    it was.

    Args:
        module: A `torch.nn.Module` or a diffusers pipeline, none of which is paged yet.
        budget: The most device memory that the weights take: "auto" for what is free, bytes, a size
            such as "8GiB", a share of the model such as "25%", or a `libpager.Pager` to share with
            other models.
        device: "cpu", "cuda", "cuda:N" or a GPU's UUID. By default it is the Pager's, or else a GPU
            if there is one.
        weights: A checkpoint's file, index or folder to take the values from. A module on the meta
            device needs it, and a pipeline cannot take it.
        priority: Among models of one Pager that run at the same time, the higher is served first.

    Raises:
        libpager.BudgetTooSmallError: The budget cannot hold the largest weight.
        libpager.NoDeviceError: The device is not there, or cannot page.
        libpager.UnsupportedError: A parameter is of a kind that cannot be paged, such as sparse.
    """
    roots = roots_of(module)
    granted = Budget(budget, device, priority)
    if weights is not None and not isinstance(module, nn.Module):
        raise InvalidArgumentError(
            "`weights` is for one module: load a pipeline with from_pretrained"
        )
    _require_unpaged(roots)
    with (
        torch.inference_mode(False),
        as_their_sources(roots),
        loaded_from(weights, roots[0]) as values,
    ):
        slots = page_modules(roots, granted, values, may_have_aliases=weights is None)
    if weights is not None:
        warn_of_copies(slots)
    return module


def page_modules(
    roots: list[nn.Module], budget: Budget, values: Values, may_have_aliases: bool
) -> list[Slot]:
    """Pages their weights, and moves the rest to the device. Each root gets a vbar."""
    show_weights(modules_of(roots))
    members = _members_of(roots, values)
    groups: dict[Group, Slot] = {}
    if not is_disabled():
        install()
        groups = _open(roots, members, budget, may_have_aliases)
    paged = {id(member.tensor) for one in groups for member in one.members}
    moved = _on_device([one for one in members if id(one.tensor) not in paged], budget.device)

    # Nothing fails from here on.
    quiet = _in_fused_layers(roots)
    for one, slot in groups.items():
        _move_in(one, slot, quiet)
    for tensor, data in moved:
        replace_data(tensor, data)
        if isinstance(tensor, Paged):
            make_plain(tensor)
    for _, _, tensor in held_tensors(roots):
        follow_leaves(tensor, budget.device)
    if not is_disabled():
        modules = modules_of(roots)
        patch_modules(modules, budget.device)
        remember_buffers(modules)
        remember_parameters(modules)
        keep_compressed(modules)
        find_mixtures(modules)
        guard_generation()
    return list(groups.values())


def _require_unpaged(roots: list[nn.Module]) -> None:
    """A tensor may be paged all the same, as the other end of a tie."""
    for module, attribute, tensor in held_tensors(roots):
        if was_paged(module) and any(isinstance(leaf, Paged) for _, leaf in leaves(tensor)):
            name = f"{type(module).__name__}.{attribute}"
            raise InvalidArgumentError(f"{name} is paged already: release() its model first")


def _members_of(roots: list[nn.Module], values: Values) -> list[Member]:
    members, joined = [], []
    for name, leaf in named_leaves(roots):
        data = values.get(id(leaf), leaf)
        if nn.parameter.is_lazy(leaf):
            raise InvalidArgumentError(f"{name} has no shape yet: run its lazy module once")
        if data.is_meta:
            raise InvalidArgumentError(f"{name} is on the meta device: give `weights`")
        if pieces := pieces_of(data):
            joined.append((leaf, data, pieces))
        if pieces or isinstance(leaf, Paged):
            continue
        if isinstance(data, Paged):  # A view of what was joined.
            data = data.clone()
        if not is_plain(data):
            raise UnsupportedError(
                f"cannot page {name}, a {type(leaf).__name__} of {leaf.layout} on {leaf.device}: "
                "it is neither a dense tensor nor a subclass with __tensor_flatten__"
            )
        with Plainly():
            members.append(Member.of(leaf, data))
    places = iter(locate([piece for *_, pieces in joined for piece in pieces]) if joined else ())
    for leaf, data, pieces in joined:
        extents = tuple(filter(None, itertools.islice(places, len(pieces))))
        is_in_files = len(extents) == len(pieces)
        members.append(
            Member.of(leaf, data, extents) if is_in_files else Member.of(leaf, _plain(data))
        )
    return members


def _plain(data: torch.Tensor) -> torch.Tensor:
    pieces = pieces_of(data)
    return Layout.of(data).over(join_windows(pieces, 0, data.nbytes)) if pieces else data


def _open(
    roots: list[nn.Module], members: list[Member], budget: Budget, may_have_aliases: bool
) -> dict[Group, Slot]:
    """Tensors over the same memory get one slot, also across the parts of a pipeline."""
    uses = [list(_uses_in(root)) for root in roots]
    weights = {id(leaf) for model in uses for leaf, *_ in model}
    if not weights:
        raise InvalidArgumentError(f"this {type(roots[0]).__name__} has no weights to page")
    with Plainly():
        groups = group(one for one in members if one.end > one.start)
        groups = [one for one in groups if any(id(m.tensor) in weights for m in one.members)]
        if may_have_aliases:
            groups = with_outside_aliases(groups, budget.device)
        group_of = {id(member.tensor): one for one in groups for member in one.members}
        slots: dict[Group, Slot] = {}
        models: list[list[Slot]] = []
        for model in uses:
            models.append([])
            for leaf, name, weight, flags in model:
                if (one := group_of.get(id(leaf))) is not None and one not in slots:
                    fields = name, weight, flags, Layout.of(leaf), len(slots), one.device
                    slots[one] = _slot_for(one, Declaration(*fields), budget.device)
                    models[-1].append(slots[one])
    if models := [model for model in models if model]:
        placement, vbars = budget.open(declare(models), sum(one.size for one in slots.values()))
        for vbar, its_slots in zip(vbars, models, strict=True):
            for slot in its_slots:
                slot.placement, slot.vbar = placement, vbar
    return slots


def _uses_in(root: nn.Module) -> Iterator[tuple[torch.Tensor, str, str, int]]:
    """Each tensor that is paged, with its name, that of its weight, and its flags."""
    table = _input_table(root)
    for use in weights_in_order(root):
        scales = companions(use.holders[0][0], use.tensor, use.name)
        large = (one for one in scales if one[1].nbytes >= SMALLEST_WEIGHT_BUFFER)
        for name, leaf in (*leaves(use.tensor, use.name), *large):
            yield leaf, name, use.weight, _flags(use, table)


def _slot_for(one: Group, declaration: Declaration, device: torch.device) -> Slot:
    first = one.members[0]
    if first.extents:
        return Slot(declaration, one.end - one.start, 0, first.extents)
    if one.device != device and len(one.members) == 1 and not first.layout.is_dense():
        dense = Member.of(first.tensor, first.data.detach().clone())  # As to() would make it.
        one.members, one.end = [dense], dense.end
    window = one.window()
    # Where the plain model computes straight from these bytes, their alignment affects its bits.
    lead = lead_of(window) if one.device == device and not stands_for_a_copy(first.data) else 0
    on_moved = None if one.is_part_of_a_buffer else functools.partial(_show, one)
    return Slot(declaration, len(window), lead, window, on_moved)


def _show(one: Group, window: torch.Tensor) -> None:
    """Its old memory goes at once, so that RAM never holds the model twice."""
    for member, layout in zip(one.members, one.layouts(), strict=True):
        replace_data(member.data, layout.over(window))


def _move_in(one: Group, slot: Slot, quiet: set[int]) -> None:
    content = first_content(slot)
    content.attachments["kept"] = one.kept
    if one.is_part_of_a_buffer:
        with Plainly():
            storage = one.members[0].data.untyped_storage()
            window = Layout.flat(one.start - storage.data_ptr(), slot.size).in_storage(storage)
        content.move_to(Resident(window, is_ours=False, before=slot))
        waiting[content] = None
    with Plainly():
        stand_ins = in_one_storage(
            content, one.layouts(), one.skipped() if one.device == content.device else 0
        )
    for (tensor, *_), layout, data in zip(one.members, one.layouts(), stand_ins, strict=True):
        is_quiet = id(tensor) in quiet and type(tensor) in (torch.Tensor, nn.Parameter)
        replace_data(tensor, data)
        adopt(tensor, QuietPagedTensor if is_quiet else None)
        origins[_core.impl_of(tensor)] = Origin(slot, layout)


def _on_device(
    members: list[Member], device: torch.device
) -> list[tuple[torch.Tensor, torch.Tensor]]:
    """New data for those that need it. None stays in a file, which could be cut short."""
    with Plainly():
        mappings = mappings_of([Group(m.data.device, [m], m.end).window() for m in members])
        return [
            (one.tensor, _plain(one.data).detach().to(device, copy=True))
            for one, mapping in zip(members, mappings, strict=True)
            if one.data is not one.tensor or one.data.device != device or mapping or one.extents
        ]


def _flags(use: Use, table: torch.Tensor | None) -> int:
    if use.tensor is table and use.only_looked_up:
        return _core.TENSOR_TABLE
    return _core.TENSOR_ROUTED if use.routed else 0


def _input_table(model: Any) -> torch.Tensor | None:
    try:
        return getattr(model.get_input_embeddings(), "weight", None)
    except (NotImplementedError, AttributeError):
        return None


def _in_fused_layers(roots: list[nn.Module]) -> set[int]:
    fused = [module for module in modules_of(roots) if isinstance(module, _FUSED)]
    return {id(parameter) for module in fused for parameter in module.parameters()}


def warn_of_copies(slots: list[Slot]) -> None:
    copied = [one for one in slots if one.extents and not one.extents[0].file.path]
    size = sum(slot.size for slot in copied)
    # The scales and biases of quantized experts are always copied, and are too small to matter.
    if size <= min(sum(slot.size for slot in slots) // 50, 512 << 20):
        return
    mebibytes = math.ceil(size / 2**20)
    warnings.warn(
        f"Parameters that were converted or initialized on loading ({len(copied)}, such as "
        f"{copied[0].declaration.name}) take {mebibytes} MiB of private RAM, and are paged from "
        "there. To page them from files, load a checkpoint that has them in this dtype and layout.",
        stacklevel=3,
    )
