"""Measures a Llama-3.1-8B that the disk limits: raw, packing itself, and with its packed cache.

--scratch must be on the disk to measure.
"""

import os
import statistics
import subprocess
import sys
from unittest import mock

import torch
from transformers.utils import logging

import libpager
import libpager.torch
from bench.harness import disk
from bench.harness.arguments import PAGERCTL, parse_arguments
from bench.harness.machine import settle, timed
from bench.harness.report import Report
from bench.harness.units import GIB, MIB
from bench.models.subjects import Subject, bf16

BUDGET, HOST_BUDGET = 6 * GIB, 3 * GIB
STEADY_STEPS = 3
PACKING_STEPS = 14


def measure(name: str, subject: Subject, report: Report, warm_up: int) -> tuple[float, float]:
    """Returns the time to the first logits, and a steady step over the raw disk floor."""
    settle()
    disk.make_cold(subject.files)
    rate = disk.direct_rate(subject.files)
    pager = libpager.Pager(BUDGET, "cuda", host_budget=HOST_BUDGET)
    models = []
    opening = timed(lambda: models.append(subject.paged(pager)))
    step = subject.stepper(models[0], 1)
    times = []
    for number in range(warm_up + STEADY_STEPS):
        if number == warm_up:
            before = disk.bytes_read()
        times.append(timed(step))
        report.require_equal_bits(subject.latest_is_equal(), f"in step {number}, {name}")
    read = (disk.bytes_read() - before) // STEADY_STEPS
    rate = (rate + disk.direct_rate(subject.files)) / 2
    ratio = (
        statistics.median(times[warm_up:]) * rate / (subject.bytes_read(1) - BUDGET - HOST_BUDGET)
    )
    print(f"{name}, s:", *(f"{seconds:.2f}" for seconds in times))
    print(f"{name}: {ratio:.3f} of the floor; {read // MIB} MiB a step at {rate / 1e9:.2f} GB/s")
    return opening + times[0], ratio


def main() -> int:
    arguments = parse_arguments(__doc__)
    logging.disable_progress_bar()
    report = Report()
    with torch.no_grad():
        subject = bf16(arguments.folder / "first", [1])
        os.environ["XDG_CACHE_HOME"] = str(arguments.folder / "no caches")
        with mock.patch.dict(os.environ, PAGER_PACKING="off"):
            raw_opening, _ = measure("raw", subject, report, 2)
        measure("no cache", subject, report, PACKING_STEPS)
        os.environ["XDG_CACHE_HOME"] = str(arguments.folder / "caches")
        subprocess.run([arguments.build / PAGERCTL, "pack", subject.path], check=True)
        opening, ratio = measure("with a cache", subject, report, PACKING_STEPS)
    report("step / raw disk floor, with a cache", ratio, "at most", 0.75)
    print(f"first logits: {opening:.2f} s with a cache, and {raw_opening:.2f} raw")
    return report.close()


if __name__ == "__main__":
    sys.exit(main())
