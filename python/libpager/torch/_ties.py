"""Groups tensors that overlap in memory, so that they go on sharing their bytes when paged."""

import bisect
import gc
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import nn

from libpager.torch._files import Extent, mappings_of
from libpager.torch._joined import start_of
from libpager.torch._layout import Layout, window_at
from libpager.torch._storage import is_plain

_C: Any = torch._C


class Member(NamedTuple):
    tensor: torch.Tensor
    data: torch.Tensor
    """What it is to show: itself, or its value from a checkpoint."""
    layout: Layout
    start: int
    end: int
    extents: tuple[Extent, ...]
    """Those of data that is joined, and so has no memory."""

    @staticmethod
    def of(tensor: torch.Tensor, data: torch.Tensor, extents: tuple[Extent, ...] = ()) -> "Member":
        layout, start = Layout.of(data), start_of(data) if extents else data.data_ptr()
        return Member(tensor, data, layout, start, start + layout.extent()[1], extents)


@dataclass(eq=False)
class Group:
    device: torch.device
    members: list[Member]
    end: int
    is_part_of_a_buffer: bool = False
    """Whether it lies in a larger tensor or in shared memory, which cannot be paged with it."""
    kept: list[torch.UntypedStorage] = field(default_factory=list)

    @property
    def start(self) -> int:
        """So that every member's offset is a whole number of its elements."""
        widest = max(self.members, key=lambda member: member.layout.dtype.itemsize)
        first = min(member.start for member in self.members)
        return first - (first - widest.start) % widest.layout.dtype.itemsize

    def skipped(self) -> int:
        """How far into their storage they start."""
        first = self.members[0]
        skipped = first.layout.extent()[0] - (first.start - self.start)
        is_whole = all(skipped % one.layout.dtype.itemsize == 0 for one in self.members)
        return skipped if is_whole and skipped > 0 else 0

    def window(self) -> torch.Tensor:
        return window_at(self.start, self.end - self.start, self.device)

    def layouts(self) -> list[Layout]:
        start = self.start
        return [one.layout.starting_at(one.start - start) for one in self.members]


def group(members: Iterable[Member]) -> list[Group]:
    groups: list[Group] = []
    for member in sorted(members, key=lambda one: (str(one.data.device), one.start)):
        if groups and groups[-1].device == member.data.device and member.start < groups[-1].end:
            groups[-1].members.append(member)
            groups[-1].end = max(groups[-1].end, member.end)
        else:
            groups.append(Group(member.data.device, [member], member.end))
    return groups


def with_outside_aliases(groups: list[Group], device: torch.device) -> list[Group]:
    """Of those that stay on their device. Moving to another parts a tensor from its aliases."""
    others = [one for one in groups if one.device != device or one.members[0].extents]
    staying = [one for one in groups if one.device == device and not one.members[0].extents]
    members = [member for one in staying for member in one.members]
    aliases = _other_tensors_in_the_storages_of([one.data for one in members])
    outside = [Member.of(alias, alias) for alias in aliases if alias.numel() > 0]
    parameters = [one for one in outside if isinstance(one.tensor, nn.Parameter)]
    ours = {id(member.tensor) for member in members}
    staying = [
        one
        for one in group(members + parameters)
        if any(id(member.tensor) in ours for member in one.members)
    ]
    ends = [one.end for one in staying]
    for alias in (one for one in outside if not isinstance(one.tensor, nn.Parameter)):
        storage = alias.data.untyped_storage()
        for met in staying[bisect.bisect(ends, alias.start) :]:
            if met.start >= alias.end:
                break
            is_aligned = (alias.start - met.start) % alias.layout.dtype.itemsize == 0
            if met.start <= alias.start and alias.end <= met.end and is_aligned:
                met.members.append(alias)
                if not storage.resizable():  # The alias may be all that keeps a NumPy array alive.
                    met.kept.append(storage)
            elif storage.resizable():  # Otherwise it is the file or the array that was loaded.
                met.is_part_of_a_buffer = True
    # PyTorch also calls a private mapping of a file shared.
    shared = [
        one for one in staying if one.members[0].data.is_cpu and one.members[0].data.is_shared()
    ]
    for one, mapping in zip(shared, mappings_of([one.window() for one in shared]), strict=True):
        one.is_part_of_a_buffer |= mapping is None
    return others + staying


def _other_tensors_in_the_storages_of(tensors: list[torch.Tensor]) -> list[torch.Tensor]:
    known = Counter(tensor.untyped_storage()._cdata for tensor in tensors)
    # A storage's own object counts as one.
    shared = {key for key, count in known.items() if _C._storage_Use_Count(key) > count + 1}
    if not shared:
        return []
    ours = set(map(id, tensors))
    gc.unfreeze()  # Frozen objects are not listed. To freeze again would keep all garbage for good.
    everyone = (one for one in gc.get_objects() if issubclass(type(one), torch.Tensor))
    return [
        one
        for one in everyone
        if id(one) not in ours
        and is_plain(one)
        and _C._has_storage(one)
        and not _C._functorch.is_functorch_wrapped_tensor(one)
        and _C._storage_id(one) in shared
    ]
