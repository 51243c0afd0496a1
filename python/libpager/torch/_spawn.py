"""Passes paged tensors to another process, where they are paged in a budget of the same size."""

from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch
from torch import nn

from libpager._errors import BadFileError
from libpager._pager import Pager
from libpager.torch._content import Content, Resident, View, first_content
from libpager.torch._copies import attributes_of
from libpager.torch._files import Extent, File, Stamp, bytes_of, confirm_reads
from libpager.torch._layout import Layout
from libpager.torch._out_of_memory import share_with_pytorch
from libpager.torch._patches import install
from libpager.torch._slots import Declaration, Placement, Slot
from libpager.torch._storage import Paged, new_tensor, view_of
from libpager.torch._tensor import PagedTensor, QuietPagedTensor

_Place = tuple[bytes, Stamp, int, int]


def _reduce_pager(pager: Pager) -> Any:
    return Pager, ("auto" if pager.headroom > 0 else pager.budget, pager.device)


def _reduce_placement(placement: Placement) -> Any:
    return _placement, (placement.pager, placement.device, placement.priority)


def _placement(pager: Pager, device: torch.device, priority: int) -> Placement:
    share_with_pytorch(pager, device)
    return Placement(pager, device, priority)


def _reduce_tensor(tensor: Paged) -> Any:
    content, layout = view_of(tensor)
    home, backing = content.home, content.backing
    fields = "_is_param" in vars(tensor), tensor.requires_grad, attributes_of(tensor)
    if isinstance(backing, Resident) and tensor.is_cpu and backing.storage.is_shared():
        return _with_fields, (content.plain(layout), *fields)
    if home is None or home.placement.device != content.device or content.size == 0:
        return _with_fields, (_ByValue(content, layout), *fields)
    return _paged, (View(content, layout), type(tensor), *fields)


class _ByValue:
    """PyTorch would share a copy's memory, which ends before the other process has mapped it."""

    def __init__(self, content: Content, layout: Layout) -> None:
        self._fields = _bytes(content), layout, content.device

    def __reduce__(self) -> Any:
        return _plain, self._fields


def _bytes(content: Content) -> bytearray:
    window = content.on_host()
    data = bytearray(bytes_of(window))
    confirm_reads()
    return data


def _plain(data: bytearray, layout: Layout, device: torch.device) -> torch.Tensor:
    window = torch.frombuffer(data or bytearray(1), dtype=torch.uint8)
    return layout.over(window.to(device, copy=True))


def _reduce_content(content: Content) -> Any:
    assert content.home is not None
    slot = content.unedited()
    source: bytearray | list[_Place]
    if slot and slot.extents and all(one.file.is_at_its_path() for one in slot.extents):
        source = [(file.name(), file.stamp(), offset, size) for file, offset, size in slot.extents]
    else:
        source = _bytes(content)
    return _content, (content.home.placement, content.home.declaration, content.lead, source)


def _content(
    placement: Placement,
    declaration: Declaration,
    lead: int,
    source: bytearray | list[_Place],
) -> Content:
    if isinstance(source, bytearray):
        slot = Slot(declaration, len(source), lead, torch.frombuffer(source, dtype=torch.uint8))
    else:
        extents = tuple(_extent_at(*place) for place in source)
        slot = Slot(declaration, sum(one.size for one in extents), lead, extents)
    slot.placement = placement
    placement.unopened.add(slot)
    return first_content(slot)


def _extent_at(path: bytes, stamp: Stamp, offset: int, size: int) -> Extent:
    if (file := File.open(path)).stamp() != stamp:
        raise BadFileError(f"{path.decode(errors='replace')} was replaced since it was sent")
    return Extent(file, offset, size)


def _paged(view: View, kind: type[Paged], *fields: Any) -> torch.Tensor:
    install()
    return _with_fields(new_tensor(view, kind), *fields)


def _with_fields(
    tensor: torch.Tensor, is_parameter: bool, requires_grad: bool, attributes: dict[str, Any]
) -> torch.Tensor:
    tensor = nn.Parameter(tensor, False) if is_parameter else tensor
    vars(tensor).update(attributes)
    return tensor.requires_grad_(requires_grad)


ForkingPickler.register(Pager, _reduce_pager)
ForkingPickler.register(Placement, _reduce_placement)
ForkingPickler.register(Content, _reduce_content)
ForkingPickler.register(PagedTensor, _reduce_tensor)
ForkingPickler.register(QuietPagedTensor, _reduce_tensor)
