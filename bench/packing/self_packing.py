"""Measures models that pack themselves, on the shape of Llama-3.1-8B at 50% and one token."""

import os
import statistics
import sys
from typing import Any, NamedTuple
from unittest import mock

import torch
from transformers.utils import logging

import libpager.torch
from bench.harness import machine
from bench.harness.arguments import parse_arguments
from bench.harness.machine import settle, timed
from bench.harness.report import Report
from bench.harness.units import MIB
from bench.models.decoding import Decoder
from bench.models.subjects import TIMED_STEPS, Subject, bf16, fp8

STEPS = 40
AT_SPEED = 1.05  # Of a steady step's bytes. Times are too noisy to tell by.


class Case(NamedTuple):
    target: float  # For a steady step over the raw floor.
    raw_steps_to_speed: int | None = None
    cores: int | None = None
    registers: bool = True
    is_edited: bool = False


CASES = {
    "bf16": {
        "default settings": Case(0.48, 20),
        "no registration, 4 cores": Case(0.52, 100, cores=4, registers=False),
        "every weight edited": Case(0.52, is_edited=True),
    },
    "fp8": {"fp8": Case(0.85)},
}


class Run(NamedTuple):
    opening: float  # With the first step.
    steps: list[float]  # The later ones.
    uploaded: list[int]  # In each of those.
    staged: int  # In the last.
    ram: int

    @property
    def steady(self) -> float:
        return statistics.median(self.steps[-TIMED_STEPS:])


class Benchmark:
    def __init__(self, subject: Subject, report: Report) -> None:
        self.subject, self.report = subject, report
        self.budget = subject.bytes // 2
        self.link = machine.Link(subject.files[0])

    def run(self, case: Case, packing: str, steps: int) -> Run:
        settle()
        variables = {"PAGER_PACKING": packing, "PAGER_REGISTRATION": str(int(case.registers))}
        ram = machine.private_host_bytes()
        models: list[Any] = []
        with mock.patch.dict(os.environ, variables):
            opening = timed(lambda: models.append(self.subject.paged(self.budget)))
        for weight in models[0].parameters() if case.is_edited else ():
            weight.neg_().neg_()
        step = self.subject.stepper(models[0], 1)
        opening += timed(step)
        times, uploaded = [], []
        for _ in range(steps):
            before = libpager.torch.stats(models[0])
            times.append(timed(step))
            self.report.require_equal_bits(self.subject.latest_is_equal(), f"step {len(times)}")
            after = libpager.torch.stats(models[0])
            uploaded.append(int(after["uploaded_bytes"] - before["uploaded_bytes"]))
        staged = int(after["staged_bytes"] - before["staged_bytes"])
        return Run(opening, times, uploaded, staged, machine.private_host_bytes() - ram)

    def measure(self, name: str, case: Case, raw: Run) -> None:
        cores = os.sched_getaffinity(0)
        os.sched_setaffinity(0, sorted(cores)[: case.cores])
        rate = self.link.rate()
        run = self.run(case, "auto", STEPS)
        rate = (rate + self.link.rate()) / 2
        if case.raw_steps_to_speed is not None:
            # Its own first steps are raw, on the same cores and with the same registration.
            own_raw = statistics.median(run.steps[:TIMED_STEPS])
            turns = [self.run(case, packing, 1).opening for packing in ("auto", "off") * 2]
            ours, raws = min(turns[::2]), min(turns[1::2])
        os.sched_setaffinity(0, cores)
        overflow = self.subject.bytes_read(1) - self.budget
        floor = max(overflow / rate, self.subject.seconds[1])
        uploaded, staged = run.uploaded[-1], run.staged
        print(f"{name}, ms:", *(round(seconds * 1e3) for seconds in run.steps))
        print(f"{name}, MiB:", *(moved // MIB for moved in run.uploaded))
        detail = f"{run.steady * 1e3:.1f} ms; {uploaded // MIB} MiB at {rate / 1e9:.1f} GB/s"
        self.report(f"step / raw floor, {name}", run.steady / floor, "at most", case.target, detail)
        self.report(f"MiB staged in a step, {name}", staged / MIB, "at most", 0)
        self.compare_forecast(name, case, run.steady, rate)
        if case.raw_steps_to_speed is None:
            return
        count = next(i for i, moved in enumerate(run.uploaded) if moved <= AT_SPEED * uploaded)
        raw_steps = sum(run.steps[:count]) / raw.steady
        limit = case.raw_steps_to_speed
        self.report(f"raw steps' time to that, {name}", raw_steps, "at most", limit)
        mean = sum(run.steps[:count]) / max(count, 1)
        detail = f"{mean / own_raw:.2f} of its own raw steps"
        self.report(f"mean step / raw, {name}", mean / raw.steady, "at most", 1.15, detail)
        detail = f"{ours:.2f} s against {raws:.2f}"
        self.report(f"first logits / raw, {name}", ours / raws, "at most", 1, detail)
        beyond = (run.ram - 256 * MIB) / max(uploaded, 1)
        detail = f"{run.ram // MIB} MiB"
        self.report(f"RAM beyond 256 MiB / streamed, {name}", beyond, "at most", 1.1, detail)

    def compare_forecast(self, name: str, case: Case, seconds: float, rate: float) -> None:
        with mock.patch.dict(os.environ, PAGER_REGISTRATION=str(int(case.registers))):
            forecast = libpager.plan(
                self.subject.path, budget=self.budget, link=rate, compute=self.subject.seconds[1]
            )
        assert forecast.step_seconds is not None
        error = forecast.step_seconds / seconds - 1
        self.report(f"forecast's error, {name}", abs(error), "at most", 0.05, f"{error:+.1%}")

    def measure_graph(self) -> None:
        """With no registration, and no more steps before its capture than the docs ask for."""
        settle()
        with mock.patch.dict(os.environ, PAGER_REGISTRATION="0"):
            model = self.subject.paged(self.budget)
        decoders = [Decoder(self.subject.model, paged=False)]
        capture = timed(lambda: decoders.append(Decoder(model, paged=True)))
        _, seconds = (machine.median_time(one.step, TIMED_STEPS) for one in decoders)
        logits = (torch.stack(one.history) for one in decoders)
        self.report.require_equal_bits(machine.same_bits(*logits), "in a graph")
        floor = (self.subject.bytes_read(1) - self.budget) / self.link.rate()
        detail = f"{seconds * 1e3:.1f} ms; three steps and the capture took {capture:.1f} s"
        self.report("step / raw floor, graph", seconds / floor, "at most", 0.52, detail)


def main() -> int:
    arguments = parse_arguments(__doc__)
    logging.disable_progress_bar()
    report = Report()
    with torch.no_grad():
        for kind in arguments.only:
            make, file = (bf16, "first") if kind == "bf16" else (fp8, "fp8.safetensors")
            benchmark = Benchmark(make(arguments.folder / file, {1}), report)
            raw = benchmark.run(Case(1), "off", TIMED_STEPS + 1)
            print(f"{kind}: a raw step takes {raw.steady * 1e3:.1f} ms", flush=True)
            for name, case in CASES[kind].items():
                benchmark.measure(name, case, raw)
            if kind == "bf16":
                benchmark.measure_graph()
    return report.close()


if __name__ == "__main__":
    sys.exit(main())
