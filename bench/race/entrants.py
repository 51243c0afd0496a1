"""The plain model's part in the race, and libpager's."""

import os
import statistics
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch
from transformers import AutoModelForCausalLM

from bench.harness import machine
from bench.harness.machine import release_memory
from bench.harness.units import MIB
from bench.models import networks
from bench.race.course import DEVICE, Course, stepper
from bench.race.results import PACKED, PERCENTS, RAW, TOKENS, Entry, Note, Plain, Record

WARM_UP_STEPS = {True: 20, False: 4}  # Packed or not. A model has packed itself by then.


def plain(course: Course) -> Iterator[Record]:
    networks.write_llama(course.checkpoint)
    release_memory()
    course.open()
    release_memory()
    model = AutoModelForCausalLM.from_pretrained(course.checkpoint).to(DEVICE)
    course.zero_meter()
    seconds, activations = [], []
    for tokens in TOKENS:
        activations.append(course.warm_up(stepper(model), tokens, 2))
        seconds.append(statistics.median(course.set_expected(stepper(model), tokens)))
    size = networks.size_of(model)
    name = f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}"
    yield Plain(name, size, seconds, activations)
    yield Note(f"The link carries {machine.Link(course.files[0]).rate() / 1e9:.1f} GB/s.")


def paged(course: Course, packed: bool) -> Iterator[Record]:
    if not packed:
        os.environ["PAGER_PACKING"] = "off"
    import libpager.torch

    def open_model(budget: int | str) -> Any:
        return libpager.torch.from_pretrained(
            AutoModelForCausalLM, course.checkpoint, budget=budget, device=DEVICE
        )

    name, version = PACKED if packed else RAW, libpager.__version__
    course.open()
    course.zero_meter()
    for percent in PERCENTS:
        model = open_model(course.plain.budget(percent))
        for tokens in TOKENS:
            course.warm_up(stepper(model), tokens, WARM_UP_STEPS[packed])
            streamed = int(libpager.torch.stats(model)["streamed_bytes_per_step"])
            entry = Entry(name, version, f"defaults; {streamed // MIB} MiB streamed")
            yield course.lap(entry, stepper(model), percent, tokens)
        del model
        release_memory()
    entry = Entry(name, version, "the first step reads one row of the embedding")
    for load in course.loads(entry, lambda: open_model("110%"), stepper):
        yield replace(load, seconds=load.to_output)  # Only the step shows that all has arrived.
