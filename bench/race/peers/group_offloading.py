"""diffusers' group offloading, by block and by leaf."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import nn

from bench.models.networks import size_of
from bench.race.course import DEVICE, Course, Step, stepper
from bench.race.peers.host_model import HostModel
from bench.race.peers.placement import (
    Placement,
    choose_streamed,
    layers_of,
    leaves_of,
    race_offloader,
    upload_all_but,
)
from bench.race.results import Record


class Streamed(nn.Module):
    """diffusers offloads all of a module, so this one runs the model but holds only some parts."""

    def __init__(self, step: Step, parts: list[nn.Module]) -> None:
        super().__init__()
        self.step = step
        self.parts = nn.ModuleList(parts)
        self.other = nn.Identity()  # Blocks are prefetched only if there is something else too.

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return self.step(inputs)


def place(model: Any, room: int, tokens: int, by_block: bool) -> Placement:
    from diffusers.hooks import apply_group_offloading

    parts = layers_of(model) if by_block else leaves_of(model)
    unit = max(map(size_of, parts))
    streamed = choose_streamed(model, parts, room - 2 * unit)
    upload_all_but(model, streamed)
    holder = Streamed(stepper(model), streamed)
    apply_group_offloading(
        holder,
        DEVICE,
        offload_type="block_level" if by_block else "leaf_level",
        num_blocks_per_group=1 if by_block else None,
        non_blocking=True,
        use_stream=True,
        record_stream=True,
    )
    settings = "pinned, `use_stream`, `record_stream`"
    return Placement(holder, settings, size_of(*streamed), 2 * unit, unit)


def race(course: Course) -> Iterator[Record]:
    variants = {
        "diffusers by leaf": partial(place, by_block=False),
        "diffusers by block": partial(place, by_block=True),
    }
    yield from race_offloader(course, "diffusers", HostModel(course.checkpoint), variants)
