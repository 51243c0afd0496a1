"""comfy-aimdo. It is an allocator: the copies and their order are left to the program.

As its README says, each use faults a weight in, compares its signature and unpins it. What lies
above the watermark is copied ahead into buffers, on two side streams, and on into the next step.
"""

import itertools
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch.nn import functional

from bench.models.networks import size_of
from bench.race.course import DEVICE, Course, stepper
from bench.race.peers.host_model import HostModel
from bench.race.peers.placement import (
    Placement,
    choose_streamed,
    leaves_of,
    race_offloader,
    upload_all_but,
)
from bench.race.results import Record

ALIGNMENT = 512


def shaped(memory: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
    return memory[: like.nbytes].view(like.dtype).view(like.shape)


class Resident:
    """A weight below the watermark."""

    def __init__(self, vbar: Any, source: torch.Tensor) -> None:
        from comfy_aimdo import model_vbar

        self._aimdo = model_vbar
        self._allocation = vbar.alloc(source.nbytes)
        self._source = source
        self._signature = None

    def linear(self, x: torch.Tensor) -> torch.Tensor:
        signature = self._aimdo.vbar_fault(self._allocation)
        if signature is None:
            raise MemoryError("a weight below the watermark got no memory")
        if not self._aimdo.vbar_signature_compare(signature, self._signature):
            from comfy_aimdo.torch import aimdo_to_tensor

            self._weight = shaped(aimdo_to_tensor(self._allocation, DEVICE), self._source)
            self._weight.copy_(self._source, non_blocking=True)
            self._signature = signature
        output = functional.linear(x, self._weight)
        self._aimdo.vbar_unpin(self._allocation)
        return output


class Prefetcher:
    """The other weights, which must be used in the order given."""

    def __init__(self, sources: Sequence[torch.Tensor], buffers: int, size: int) -> None:
        self._sources = itertools.cycle(sources)
        self._streams = itertools.cycle([torch.cuda.Stream(), torch.cuda.Stream()])
        self._coming: deque[tuple[torch.Tensor, torch.Tensor, Any]] = deque()
        for _ in range(buffers):
            self._fill(torch.empty(size, dtype=torch.uint8, device=DEVICE))

    def linear(self, x: torch.Tensor) -> torch.Tensor:
        buffer, weight, copied = self._coming.popleft()
        torch.cuda.current_stream().wait_event(copied)
        output = functional.linear(x, weight)
        self._fill(buffer)
        return output

    def _fill(self, buffer: torch.Tensor) -> None:
        source, stream = next(self._sources), next(self._streams)
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            weight = shaped(buffer, source).copy_(source, non_blocking=True)
        self._coming.append((buffer, weight, stream.record_event()))


def place(model: Any, room: int, tokens: int) -> Placement:
    from comfy_aimdo.model_vbar import ModelVBAR

    # Enough to keep the link busy from one step's last streamed weight to the next one's first.
    buffers = 3 if tokens == 1 else 4
    leaves = leaves_of(model)
    unit = max(map(size_of, leaves))
    streamed: list[Any] = choose_streamed(model, leaves, room - buffers * unit)
    resident: list[Any] = [model.lm_head, *(leaf for leaf in leaves if leaf not in streamed)]
    upload_all_but(model, [*resident, *streamed])

    vbar = ModelVBAR(size_of(model) + ALIGNMENT * len(resident), DEVICE.index)
    for leaf in resident:
        leaf.forward = Resident(vbar, leaf.weight.data).linear
    vbar.set_watermark(vbar.offset)
    prefetcher = Prefetcher([leaf.weight.data for leaf in streamed], buffers, unit)
    for leaf in streamed:
        leaf.forward = prefetcher.linear
    settings = "pinned, two side streams, 3 weights ahead at 1 token and else 4"
    return Placement(stepper(model), settings, size_of(*streamed), buffers * unit, unit)


def race(course: Course) -> Iterator[Record]:
    from comfy_aimdo import control

    # Before anything is allocated, since it follows the driver's allocations.
    torch.cuda.synchronize()
    if not control.init() or not control.init_device(DEVICE.index):
        raise RuntimeError("comfy-aimdo did not start")
    control.set_log_warning()
    host = HostModel(course.checkpoint)
    yield from race_offloader(course, "comfy-aimdo", host, {"comfy-aimdo": place})
