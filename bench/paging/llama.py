"""Measures libpager on the shape of Llama-3.1-8B, against baselines from the same run."""

import gc
import os
import statistics
import sys
from pathlib import Path
from typing import Any

import torch
from transformers.utils import logging

import libpager
import libpager.torch
from bench.harness import machine
from bench.harness.arguments import parse_arguments
from bench.harness.machine import median_time, settle, timed
from bench.harness.report import Report
from bench.harness.units import MIB
from bench.models.decoding import Decoder
from bench.models.subjects import TIMED_STEPS, Subject, bf16, nf4

TOKENS = (1, 1024, 4096, 8192)
PERCENTS = (25, 50, 75)
WARM_UP_STEPS = 3  # The order of use is learned from two.
GRAPH_STEPS = 9


class Benchmark:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.reference = bf16(folder / "first", TOKENS)
        self.link = machine.Link(self.reference.files[0])
        self.report = Report()

    def steps(self, model: Any, tokens: int, reference: Subject, count: int) -> list[float]:
        """Back to back, so that the link gets no idle time for free."""
        step = reference.stepper(model, tokens)
        times = [timed(step) for _ in range(count)]
        self.report.require_equal_bits(reference.latest_is_equal(), f"at {tokens} tokens")
        return times

    def steady(self, path: str = "aliased") -> None:
        reference = self.reference
        for percent in PERCENTS:
            settle()
            device_before = machine.device_bytes_outside_torch()
            host_before = machine.private_host_bytes()
            budget = reference.bytes * percent // 100
            model = reference.paged(libpager.Pager(budget, "cuda", memory_path=path))
            case = f"{path}, {percent}%"
            limit = 1.20 if path != "aliased" else 1.07 if percent <= 50 else 1.10
            peak = calls = 0
            for tokens in TOKENS:
                for _ in range(WARM_UP_STEPS):
                    self.steps(model, tokens, reference, 1)
                    peak = max(peak, machine.device_bytes_outside_torch() - device_before)
                rate = self.link.rate()
                before = libpager.torch.stats(model)
                step = statistics.median(self.steps(model, tokens, reference, 1 + TIMED_STEPS)[1:])
                after = libpager.torch.stats(model)
                rate = (rate + self.link.rate()) / 2
                calls += sum(
                    int(after[n]) - int(before[n]) for n in ("mapping_calls", "host_waits")
                )
                compute = reference.seconds[tokens]
                floor = max(compute, (reference.bytes_read(tokens) - budget) / rate)
                detail = (
                    f"{step * 1e3:.1f} ms; floor {floor * 1e3:.1f}, compute {compute * 1e3:.1f}, "
                    f"link {rate / 1e9:.1f} GB/s, ring {int(after['ring_bytes']) // MIB} MiB"
                )
                name = f"step / floor, {case}, {tokens} tokens"
                self.report(name, step / floor, "at most", limit, detail)
            counted = int(after["peak_device_bytes"])
            detail = f"{peak} of {budget} bytes; libpager counts {counted}"
            self.report(f"device memory / budget, {case}", peak / budget, "at most", 1, detail)
            if path != "unaliased":
                self.report(f"mapping calls and waits, {case}", calls, "at most", 0)
            added = machine.private_host_bytes() - host_before
            self.report(f"private host MiB added, {case}", added / MIB, "at most", 512)
            del model

    def paths(self) -> None:
        for path in ("unaliased", "plain"):
            self.steady(path)

    def staged(self) -> None:
        reference = self.reference
        plain = statistics.median(machine.threaded_read_rate(reference.files) for _ in range(3))
        for percent in PERCENTS:
            settle()
            host_before = machine.private_host_bytes()
            budget = reference.bytes * percent // 100
            model = reference.paged(libpager.Pager(budget, device="cuda", pinning_budget=0))
            self.steps(model, 1, reference, WARM_UP_STEPS)
            step = statistics.median(self.steps(model, 1, reference, TIMED_STEPS))
            rate = int(libpager.torch.stats(model)["streamed_bytes_per_step"]) / step
            detail = f"{step * 1e3:.1f} ms; plain threaded reads give {plain / 1e9:.1f} GB/s"
            limit = min(25, plain / 1e9)
            self.report(f"staged GB/s, {percent}%", rate / 1e9, "at least", limit, detail)
            added = machine.private_host_bytes() - host_before
            self.report(f"private host MiB added, staged, {percent}%", added / MIB, "at most", 512)
            del model

    def resident(self) -> None:
        reference = self.reference
        model = reference.paged("110%")
        for tokens, limit, runs in ((1, 1.05, 200), (4096, 1.02, 10)):
            self.steps(model, tokens, reference, WARM_UP_STEPS)
            pairs = [
                (self.steps(model, tokens, reference, 1)[0], reference.plain_step(tokens))
                for _ in range(runs)
            ]
            paged, plain = (statistics.median(times) for times in zip(*pairs, strict=True))
            detail = f"{paged * 1e3:.2f} ms against {plain * 1e3:.2f}"
            self.report(
                f"resident / plain, {tokens} tokens", paged / plain, "at most", limit, detail
            )

    def nf4(self) -> None:
        reference = nf4(self.folder / "nf4", self.reference.path, [1])
        budget = reference.bytes // 2
        model = reference.paged(budget)
        self.steps(model, 1, reference, 2 * WARM_UP_STEPS)
        ratios = []
        for _ in range(TIMED_STEPS):
            link = (reference.bytes_read(1) - budget) / self.link.rate()
            compute = statistics.median(reference.plain_step(1) for _ in range(TIMED_STEPS))
            step = statistics.median(self.steps(model, 1, reference, 1 + TIMED_STEPS)[1:])
            ratios.append((step / max(compute, link), step, compute, link))
        ratio, *seconds = sorted(ratios)[TIMED_STEPS // 2]
        detail = "{:.1f} ms; compute {:.1f}, link {:.1f}".format(*(one * 1e3 for one in seconds))
        self.report("NF4 step / floor, 50%, 1 token", ratio, "at most", 1.15, detail)

    def switch(self) -> None:
        references = [self.reference, bf16(self.folder / "second", TOKENS, seed=2)]
        for percent in PERCENTS:
            settle()
            pager = libpager.Pager(self.reference.bytes * percent // 100, device="cuda")
            pairs = [(reference.paged(pager), reference) for reference in references]
            for model, reference in pairs:
                self.steps(model, 1, reference, WARM_UP_STEPS + 1)
            for tokens in (1, 8192):
                ratios = []
                for model, reference in pairs * 2:
                    rate = self.link.rate()
                    loaded = int(libpager.torch.stats(model)["loaded_bytes"])
                    missing = reference.bytes_read(tokens) - loaded
                    first = self.steps(model, tokens, reference, 4)[0]
                    ratios.append(first / max(reference.seconds[tokens], missing / rate))
                detail = "each switch: " + " ".join(f"{ratio:.2f}" for ratio in ratios)
                name = f"step after switch / floor, {percent}%, {tokens} tokens"
                self.report(name, statistics.median(ratios), "at most", 1.15, detail)
            del pairs, model, pager

    def graph(self) -> None:
        reference = self.reference
        plain = Decoder(reference.model, paged=False)
        compute = median_time(plain.step, GRAPH_STEPS)
        for percent in PERCENTS:
            settle()
            model = reference.paged(f"{percent}%")
            decoder = Decoder(model, paged=True)
            # A graph fetches nothing between replays, so the link can be measured beside each.
            runs = [(timed(decoder.step), self.link.rate()) for _ in range(GRAPH_STEPS)]
            step, rate = map(statistics.median, zip(*runs, strict=True))
            equal = all(map(machine.same_bits, decoder.history, plain.history))
            self.report.require_equal_bits(equal, "in a graph")
            budget = int(libpager.torch.stats(model)["budget_bytes"])
            floor = max(compute, (reference.bytes_read(1) - budget) / rate)
            detail = f"{step * 1e3:.1f} ms; floor {floor * 1e3:.1f}, compute {compute * 1e3:.1f}"
            self.report(f"graph replay / floor, {percent}%", step / floor, "at most", 1.10, detail)
            del model, decoder

    def opening(self) -> None:
        reference = self.reference
        baseline = statistics.median(machine.load_file_seconds(reference.files) for _ in range(3))
        for percent in PERCENTS:
            runs = [self.open_and_step(percent) for _ in range(3)]
            opened, total = sorted(runs, key=lambda run: run[1])[1]
            detail = f"{total:.3f} s ({opened:.3f} to open) against {baseline:.3f}"
            name = f"open and first step / load_file rate, {percent}%"
            self.report(name, baseline / total, "at least", 4, detail)

    def open_and_step(self, percent: int) -> tuple[float, float]:
        gc.collect()
        models = []
        opened = timed(lambda: models.append(self.reference.paged(f"{percent}%")))
        return opened, opened + self.steps(models.pop(), 1, self.reference, 1)[0]


def main() -> int:
    os.environ["PAGER_PACKING"] = "off"  # The targets are for raw pages.
    arguments = parse_arguments(__doc__)
    logging.disable_progress_bar()
    with torch.no_grad():
        benchmark = Benchmark(arguments.folder)
        for part in arguments.only:
            getattr(benchmark, part)()
    return benchmark.report.close()


if __name__ == "__main__":
    sys.exit(main())
