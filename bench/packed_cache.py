"""Measures a Llama-3.1-8B that the disk limits: raw, packing itself, and with its packed cache.

    python bench/packed_cache.py FOLDER PAGERCTL

It needs a GPU with 24 GB. It writes the model with random weights, and its cache, 27 GB in all, to
FOLDER, which must be on the disk to measure. The exit status is 1 if any output differs or any
target is missed.
"""

import argparse
import os
import statistics
import subprocess
import sys
from pathlib import Path
from unittest import mock

import disk
import torch
from machine import MIB, settle, timed
from report import Report
from subjects import Subject, bf16
from transformers.utils import logging

import libpager
import libpager.torch

GIB = 1 << 30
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
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("pagerctl")
    arguments = parser.parse_args()
    logging.disable_progress_bar()
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}", flush=True)
    report = Report()
    with torch.no_grad():
        subject = bf16(arguments.folder / "first", [1])
        os.environ["XDG_CACHE_HOME"] = str(arguments.folder / "no caches")
        with mock.patch.dict(os.environ, PAGER_PACKING="off"):
            raw_opening, _ = measure("raw", subject, report, 2)
        measure("no cache", subject, report, PACKING_STEPS)
        os.environ["XDG_CACHE_HOME"] = str(arguments.folder / "caches")
        subprocess.run([arguments.pagerctl, "pack", subject.path], check=True)
        opening, ratio = measure("with a cache", subject, report, PACKING_STEPS)
    report("step / raw disk floor, with a cache", ratio, "at most", 0.75)
    print(f"first logits: {opening:.2f} s with a cache, and {raw_opening:.2f} raw")
    return report.close()


if __name__ == "__main__":
    sys.exit(main())
