"""Divides a raw step's time above the floor among its causes, from a profile of its copies."""

import itertools
import json
import os
import statistics
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from transformers.utils import logging

import libpager.torch
from bench.harness import machine
from bench.harness.arguments import parse_arguments
from bench.harness.machine import timed
from bench.models.subjects import Subject, bf16

CASES = {"25": (1,), "50": (1, 4096), "80": (1, 1024)}
WARM_UP_STEPS, STEPS = 4, 4
SHORT_GAP = 50e-6  # Any longer, and the link was waiting for something.


def uploads(work: Callable[[], object]) -> list[tuple[float, float, int]]:
    """The start, the end and the bytes of each copy to the device."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        work()
        torch.cuda.synchronize()
    with tempfile.NamedTemporaryFile(suffix=".json") as file:
        profile.export_chrome_trace(file.name)
        events = json.loads(Path(file.name).read_text())["traceEvents"]
    return sorted(
        (one["ts"] / 1e6, (one["ts"] + one["dur"]) / 1e6, one["args"]["bytes"])
        for one in events
        if one.get("cat") == "gpu_memcpy" and "HtoD" in one["name"]
    )


def explain(subject: Subject, model: Any, tokens: int, link: machine.Link) -> str:
    step = subject.stepper(model, tokens)
    for _ in range(WARM_UP_STEPS):
        timed(step)
    rate = link.rate()
    unprofiled = statistics.median([timed(step) for _ in range(1 + STEPS)][1:])
    torch.cuda.synchronize()
    copies = uploads(lambda: [timed(step) for _ in range(2 + STEPS)])
    rate = (rate + link.rate()) / 2

    each = len(copies) // (2 + STEPS)  # Every step makes the same copies.
    copies = copies[each : each * (1 + STEPS) + 1]
    gaps = [after[0] - before[1] for before, after in itertools.pairwise(copies)]
    moved = sum(size for _, _, size in copies[:-1]) / STEPS
    needed = subject.bytes_read(tokens) - int(libpager.torch.stats(model)["budget_bytes"])
    parts = {
        "floor": needed / rate,
        "bytes above the floor's": (moved - needed) / rate,
        "slower copies": sum(end - start for start, end, _ in copies[:-1]) / STEPS - moved / rate,
        "between copies": sum(gap for gap in gaps if gap < SHORT_GAP) / STEPS,
        "waiting": sum(gap for gap in gaps if gap >= SHORT_GAP) / STEPS,
    }
    terms = " + ".join(f"{name} {seconds * 1e3:.1f}" for name, seconds in parts.items())
    return (
        f"{sum(parts.values()) * 1e3:.1f} ms = {terms}; {each} copies, "
        f"link {rate / 1e9:.1f} GB/s, {unprofiled * 1e3:.1f} ms without the profiler"
    )


@torch.no_grad()
def main() -> None:
    arguments = parse_arguments(__doc__)
    logging.disable_progress_bar()
    os.environ["PAGER_PACKING"] = "off"
    subject = bf16(arguments.folder / "first", {n for case in CASES.values() for n in case})
    link = machine.Link(subject.files[0])
    for percent in arguments.only:
        machine.settle()
        model = subject.paged(f"{percent}%")
        for tokens in CASES[percent]:
            print(f"{percent}%, {tokens} tokens: {explain(subject, model, tokens, link)}")
        del model


if __name__ == "__main__":
    main()
