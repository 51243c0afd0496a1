"""mmgp, which keeps evenly spread layers within a budget and sends the rest through a "shuttle"."""

from collections.abc import Iterator
from typing import Any

import torch

from bench.harness.units import MIB
from bench.models.networks import size_of
from bench.race.course import Course, stepper
from bench.race.peers.host_model import HostModel
from bench.race.peers.placement import Placement, layers_of, race_offloader
from bench.race.results import Record


def place(model: Any, room: int, tokens: int) -> Placement:
    from mmgp import offload  # After loading: it patches safe_open(), which breaks transformers.

    layers = layers_of(model)
    unit = size_of(layers[0])
    manager = offload.all(
        {"transformer": model},
        budgets={"transformer": room / MIB},
        asyncTransfers=True,
        pinnedMemory=False,  # They are pinned already.
        quantizeTransformer=False,
        verboseLevel=0,
    )
    offload.last_offload_obj = None  # It would keep this model's memory while the next is placed.
    torch.set_default_device(None)  # mmgp sets one, which slows every operation.
    streamed = len(layers) - len(manager.preloaded_blocks_per_model["transformer"])
    settings = "pinned, `asyncTransfers`, `budgets`, not quantized"
    return Placement(stepper(model), settings, streamed * unit, 2 * unit, unit)


def race(course: Course) -> Iterator[Record]:
    yield from race_offloader(course, "mmgp", HostModel(course.checkpoint), {"mmgp": place})
