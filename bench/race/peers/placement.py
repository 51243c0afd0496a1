"""Chooses what a peer keeps on the device, so that it fills the memory allowed and no more."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from importlib.metadata import version
from typing import Any, NamedTuple

from torch import nn

from bench.harness.machine import release_memory
from bench.harness.units import MIB
from bench.models.networks import size_of
from bench.race.course import DEVICE, Course, Step
from bench.race.peers.host_model import HostModel
from bench.race.results import CASES, TOLERANCE, Entry, Note, Record, guarded

WARM_UP_STEPS = 2  # In the first, diffusers learns the order and mmgp loads what stays.
ATTEMPTS = 3


class Placement(NamedTuple):
    step: Step
    settings: str
    streamed_bytes: int
    buffer_bytes: int  # Expected, for weights on their way.
    unit_bytes: int  # What keeping one more part would take.


# Offloads a model, given the bytes for its weights and buffers, and the number of tokens.
Place = Callable[[Any, int, int], Placement]


def layers_of(model: Any) -> list[nn.Module]:
    return list(model.model.layers)


def leaves_of(model: Any) -> list[nn.Module]:
    """The output layer is not among them: a buffer for it would be as large as itself."""
    return [module for module in model.model.layers.modules() if isinstance(module, nn.Linear)]


def choose_streamed(model: Any, parts: Sequence[nn.Module], room: int) -> list[nn.Module]:
    """So that the rest fits: the largest, for few copies, and evenly spread, to hide them."""
    excess = size_of(model) - room
    chosen: set[nn.Module] = set()
    for size in sorted({size_of(part) for part in parts}, reverse=True):
        alike = [part for part in parts if size_of(part) == size]
        count = min(len(alike), max(0, math.ceil(excess / size)))
        chosen.update(alike[(i + 1) * len(alike) // count - 1] for i in range(count))
        excess -= count * size
    return [part for part in parts if part in chosen]


def upload_all_but(module: nn.Module, parts: Sequence[nn.Module]) -> None:
    if module in parts:
        return
    for child in module.children():
        upload_all_but(child, parts)
    for tensor in (*module.parameters(recurse=False), *module.buffers(recurse=False)):
        tensor.data = tensor.data.to(DEVICE)


def race_offloader(
    course: Course, package: str, host: HostModel, variants: Mapping[str, Place]
) -> Iterator[Record]:
    course.open()
    yield Note(f"The memory pinned for {package} gives {host.link_rate() / 1e9:.1f} GB/s.")
    for name, place in variants.items():
        course.zero_meter()
        yield from guarded(name, _laps(course, name, version(package), host, place))


def _laps(
    course: Course, name: str, release: str, host: HostModel, place: Place
) -> Iterator[Record]:
    unforeseen = 0  # What the last peak held beyond weights, buffers and activations.
    for percent, tokens in CASES:
        allowed = course.plain.allowed_bytes(percent, tokens)
        activations, limit = allowed - course.plain.budget(percent), int(allowed * TOLERANCE)
        overshot = False
        for attempts_left in reversed(range(ATTEMPTS)):
            model = host.fresh()
            size = size_of(model)
            placed = place(model, limit - activations - unforeseen, tokens)
            peak = course.warm_up(placed.step, tokens, WARM_UP_STEPS)
            unforeseen = peak - activations - (size - placed.streamed_bytes + placed.buffer_bytes)
            full = peak <= limit and (overshot or limit - peak < placed.unit_bytes)
            overshot |= peak > limit
            if done := full or not attempts_left:
                settings = f"{placed.settings}; {placed.streamed_bytes // MIB} MiB streamed"
                yield course.lap(Entry(name, release, settings), placed.step, percent, tokens)
            del model, placed
            release_memory()
            if done:
                break
