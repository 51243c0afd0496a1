"""Measures a pipeline that neither the device's budget nor the host's can hold.

It is a text encoder, MiniMax H3 in int8 and a decoder. --scratch must be on the disk to measure.
"""

import functools
import os
import statistics
import sys
from pathlib import Path

import safetensors.torch
import torch

import libpager
import libpager.torch
from bench.harness import disk, machine
from bench.harness.arguments import parse_arguments
from bench.harness.machine import median_time, settle, timed
from bench.harness.report import Report
from bench.harness.units import GIB, MIB
from bench.models import networks

BUDGET = 12 * GIB
HOST_BUDGET = 12 * GIB
SCARCE_HOST_BUDGET = 3 * GIB
AMPLE_HOST_BUDGET = 44 * GIB
TOKENS = 1024
DENOISING_STEPS = 10
NETWORKS = {"encoder": networks.text_encoder, "h3": networks.h3, "decoder": networks.decoder}


class Stage:
    """A network's file, and what it does to `given` when it is plainly on the GPU."""

    def __init__(self, folder: Path, name: str, given: torch.Tensor) -> None:
        self.name = name
        self.file = folder / f"{name}.safetensors"
        self.given = given
        plain = networks.randomized(NETWORKS[name]())
        if not self.file.exists():
            safetensors.torch.save_file(plain.state_dict(), self.file)
        self.output: torch.Tensor = plain(given)
        self.seconds = median_time(lambda: plain(given), 3)
        self.bytes_read = networks.size_of(plain)
        if isinstance(table := plain[0], torch.nn.Embedding):
            self.bytes_read -= table.weight.nbytes - TOKENS * table.weight[0].nbytes


class Benchmark:
    def __init__(self, folder: Path) -> None:
        self.report = Report()
        self.stages: list[Stage] = []
        given = torch.arange(TOKENS, device="cuda") * 97
        for name in NETWORKS:
            self.stages.append(Stage(folder, name, given))
            given = self.stages[-1].output
            settle()
            torch.cuda.empty_cache()
        self.report.require_equal_bits(bool(given.isfinite().all()), "in the plain pipeline")
        self.files = [stage.file for stage in self.stages]
        sample = folder / "link"
        sample.write_bytes(bytes(512 * MIB))
        self.link = machine.Link(sample)
        sample.unlink()
        self.models: dict[Stage, torch.nn.Module] = {}

    def open(self, host_budget: int, stages: list[Stage]) -> libpager.Pager:
        disk.make_cold(self.files)
        self.disk_rate = disk.direct_rate(self.files)
        self.private_before = machine.private_host_bytes()
        self.peak_host = 0
        pager = libpager.Pager(BUDGET, "cuda", host_budget=host_budget)
        for stage in stages:
            empty = NETWORKS[stage.name]()
            self.models[stage] = libpager.torch.page(empty, pager, weights=stage.file)
        return pager

    def step(self, stages: list[Stage]) -> float:
        outputs: list[torch.Tensor] = []
        seconds = timed(lambda: outputs.extend(self.models[one](one.given) for one in stages))
        for stage, output in zip(stages, outputs, strict=True):
            self.report.require_equal_bits(machine.same_bits(output, stage.output), stage.name)
        return seconds

    def look_at_ram(self) -> None:
        """Never between timed steps: the disk would read ahead meanwhile."""
        private = machine.private_host_bytes() - self.private_before
        self.peak_host = max(self.peak_host, private + disk.cached_bytes(self.files))

    def judge(self, case: str, pager: libpager.Pager, stages: list[Stage], step: float) -> None:
        self.look_at_ram()
        stats = pager.stats()
        overflow = sum(stage.bytes_read for stage in stages) - BUDGET
        terms = {
            "compute": sum(stage.seconds for stage in stages),
            "link": overflow / self.link.rate(),
            "disk": max(overflow - stats["host_budget_bytes"], 0) / self.disk_rate,
        }
        detail = ", ".join(f"{name} {seconds:.3f}" for name, seconds in terms.items())
        detail = f"{step:.3f} s; {detail} at {self.disk_rate / 1e9:.2f} GB/s"
        self.report(f"step / floor, {case}", step / max(terms.values()), "at most", 1.15, detail)
        detail = f"{self.peak_host // MIB} MiB; libpager counts {stats['peak_host_bytes'] // MIB}"
        share = self.peak_host / stats["host_budget_bytes"]
        self.report(f"RAM / host budget, {case}", share, "at most", 1, detail)

    def generate(self, number: int) -> tuple[list[float], int]:
        """One run of the pipeline. Returns H3's steps, and the bytes that came from disk."""
        encoder, h3, decoder = self.stages
        before = disk.bytes_read()
        seconds = self.step([encoder])
        self.look_at_ram()
        steps = [self.step([h3]) for _ in range(DENOISING_STEPS)]
        self.look_at_ram()
        seconds += sum(steps) + self.step([decoder])
        read = disk.bytes_read() - before
        listed = " ".join(f"{step:.3f}" for step in steps)
        print(f"run {number}: {seconds:.1f} s, {read / 1e9:.1f} GB from disk; H3 {listed}")
        return steps, read

    def pipeline(self) -> None:
        pager = self.open(HOST_BUDGET, self.stages)
        for number in (1, 2):
            steps, _ = self.generate(number)
            self.judge(f"H3, run {number}", pager, self.stages[1:2], statistics.median(steps[1:]))

    def from_disk(self, case: str, host_budget: int, stages: list[Stage], warm_up: int) -> None:
        pager = self.open(host_budget, stages)
        step = functools.partial(self.step, stages)
        first = [step() for _ in range(warm_up)]
        before = disk.bytes_read()
        steps = [step() for _ in range(2)]
        read = (disk.bytes_read() - before) / len(steps)
        listed = " ".join(f"{seconds:.2f}" for seconds in first + steps)
        print(f"{case}: steps of {listed} s, the last with {read / 1e9:.2f} GB from disk")
        self.judge(case, pager, stages, statistics.mean(steps))

    def scarce(self) -> None:
        self.from_disk("H3 in less RAM", SCARCE_HOST_BUDGET, self.stages[1:2], warm_up=3)

    def together(self) -> None:
        self.from_disk("all three a step", HOST_BUDGET, self.stages, warm_up=3)

    def ample(self) -> None:
        self.open(AMPLE_HOST_BUDGET, self.stages)
        self.generate(1)
        _, read = self.generate(2)
        self.report("MiB from disk, second run in ample RAM", read / MIB, "at most", 0)


def main() -> int:
    os.environ["PAGER_PACKING"] = "off"  # The targets are for raw pages.
    arguments = parse_arguments(__doc__)
    with torch.no_grad():
        benchmark = Benchmark(arguments.folder)
        for part in arguments.only:
            getattr(benchmark, part)()
            benchmark.models.clear()
            settle()
    return benchmark.report.close()


if __name__ == "__main__":
    sys.exit(main())
