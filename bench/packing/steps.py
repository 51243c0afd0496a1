"""Measures packing on the shape of Llama-3.1-8B, against baselines from the same run."""

import json
import os
import statistics
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import torch
from transformers.utils import logging

import libpager.torch
from bench.harness import machine
from bench.harness.arguments import PAGERCTL, parse_arguments
from bench.harness.machine import settle, timed
from bench.harness.report import Report
from bench.harness.units import MIB
from bench.models.subjects import TIMED_STEPS, Subject, bf16, fp8

WARM_UP_STEPS = 20  # A model has packed itself by then.
# For each budget in percent, the numbers of tokens.
CASES: dict[str, dict[int, tuple[int, ...]]] = {
    "bf16": {50: (1, 4096, 8192), 25: (1,), 80: (1, 1024), 92: (1,)},
    "fp8": {50: (1,)},
}
SUBJECTS: dict[str, tuple[Callable[[Path, set[int]], Subject], str]] = {
    "bf16": (bf16, "first"),
    "fp8": (fp8, "fp8.safetensors"),
}


class Steady(NamedTuple):
    seconds: float
    floor: float
    uploaded: int  # In a step.
    decoded: int
    ring: int


class Benchmark:
    def __init__(self, name: str, folder: Path, build: Path, report: Report) -> None:
        self.name, self.build, self.report = name, build, report
        make, file = SUBJECTS[name]
        self.subject = make(folder / file, {n for case in CASES[name].values() for n in case})
        self.link = machine.Link(self.subject.files[0])

    def pack(self) -> None:
        name, path = self.name, self.subject.path
        os.sync()  # Or the disk would still be writing the model.
        command = [str(self.build / PAGERCTL), "pack", "--json", str(path)]
        result = json.loads(subprocess.check_output(command))
        sizes = result["dtypes"].items()
        detail = ", ".join(f"{k} {v['packed_bytes'] / v['model_bytes']:.3f}" for k, v in sizes)
        rate = result["model_bytes"] / result["seconds"] / 1e9
        self.report(f"packing, GB/s, {name}", rate, "at least", 1, detail)
        line = subprocess.check_output([self.build / "bench/decoder_bench", path], text=True)
        self.report(f"decoder, GB/s, {name}", float(line.split()[0]), "at least", 600)

    def steady(self, model: Any, budget: int, tokens: int, warm_up: int) -> Steady:
        subject = self.subject
        step = subject.stepper(model, tokens)
        for _ in range(warm_up):
            timed(step)
            self.check_bits(tokens)
        rate = self.link.rate()
        timed(step)
        before = libpager.torch.stats(model)
        seconds = statistics.median(timed(step) for _ in range(TIMED_STEPS))
        after = libpager.torch.stats(model)
        self.check_bits(tokens)
        link = (subject.bytes_read(tokens) - budget) * 2 / (rate + self.link.rate())
        floor = max(link, subject.seconds[tokens])
        uploaded, decoded = (
            (int(after[name]) - int(before[name])) // TIMED_STEPS
            for name in ("uploaded_bytes", "decoded_bytes")
        )
        return Steady(seconds, floor, uploaded, decoded, int(after["ring_bytes"]))

    def check_bits(self, tokens: int) -> None:
        self.report.require_equal_bits(self.subject.latest_is_equal(), f"at {tokens} tokens")

    def run(self, percent: int, packing: str) -> dict[int, Steady]:
        subject, budget = self.subject, self.subject.bytes * percent // 100
        settle()
        os.environ["PAGER_PACKING"] = packing
        before = machine.device_bytes_outside_torch()
        models = []
        opened = timed(lambda: models.append(subject.paged(budget)))
        warm_up = 3 if packing == "off" else WARM_UP_STEPS
        steps, peak = {}, 0
        for tokens in CASES[self.name][percent]:
            steps[tokens] = self.steady(models[0], budget, tokens, warm_up)
            peak = max(peak, machine.device_bytes_outside_torch() - before)
        label = f"device memory / budget, {percent}%, {packing}"
        self.report(label, peak / budget, "at most", 1, f"opened in {opened:.2f} s")
        models.clear()
        return steps

    def compare(self, percent: int) -> None:
        name, report = self.name, self.report
        raws, choices = self.run(percent, "off"), self.run(percent, "auto")
        for tokens, raw in raws.items():
            chosen, case = choices[tokens], f"{name}, {percent}%, {tokens} tokens"
            compute = self.subject.seconds[tokens]
            detail = (
                f"{raw.seconds * 1e3:.1f} ms; floor {raw.floor * 1e3:.1f}, "
                f"compute {compute * 1e3:.1f}, ring {raw.ring // MIB} MiB"
            )
            print(f"raw, {case}: {detail}")
            detail = (
                f"{chosen.seconds * 1e3:.1f} ms; {chosen.uploaded // MIB} MiB over the link, "
                f"{chosen.decoded // MIB} decoded"
            )
            report(f"choice / raw, {case}", chosen.seconds / raw.seconds, "at most", 1.02, detail)
            if (percent, tokens) == (80, 1):
                report(f"bytes over the link, {case}", chosen.uploaded, "at most", 0)


def main() -> int:
    arguments = parse_arguments(__doc__)
    os.environ["XDG_CACHE_HOME"] = str(arguments.folder / "packed-steps")
    logging.disable_progress_bar()
    report = Report()
    with torch.no_grad():
        for name in arguments.only:
            benchmark = Benchmark(name, arguments.folder, arguments.build, report)
            benchmark.pack()
            for percent in CASES[name]:
                benchmark.compare(percent)
    return report.close()


if __name__ == "__main__":
    sys.exit(main())
