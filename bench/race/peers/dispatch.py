"""accelerate's dispatch_model(), which copies each offloaded weight when it is needed."""

from collections.abc import Iterator
from typing import Any

from bench.models.networks import size_of
from bench.race.course import DEVICE, Course, stepper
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


def place(model: Any, room: int, tokens: int) -> Placement:
    from accelerate import dispatch_model

    layers = layers_of(model)
    buffer = max(map(size_of, leaves_of(model)))
    streamed = choose_streamed(model, layers, room - buffer)
    size = size_of(*streamed)
    upload_all_but(model, streamed)
    parts = [*layers, model.model.norm, model.lm_head]
    devices = {
        name: "cpu" if module in streamed else DEVICE
        for name, module in model.named_modules()
        if module in parts
    }
    dispatch_model(model, devices, main_device=DEVICE)
    settings = "pinned, `dispatch_model` by layer"
    return Placement(stepper(model), settings, size, buffer, size_of(layers[0]))


def race(course: Course) -> Iterator[Record]:
    host = HostModel(course.checkpoint)
    yield from race_offloader(course, "accelerate", host, {"accelerate": place})
