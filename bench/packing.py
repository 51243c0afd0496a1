"""Measures packing on the shape of Llama-3.1-8B, against baselines from the same run.

    python bench/packing.py FOLDER BUILD

It needs a GPU with 48 GB. It writes a model in bf16 and one in fp8 to FOLDER, and packs them: 44 GB
in all. The exit status is 1 if any output differs or any target is missed.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import machine
import networks
import safetensors.torch
import torch
from machine import MIB, median_time, settle, timed
from report import Report
from transformers import AutoModelForCausalLM
from transformers.utils import logging

import libpager.torch

WARM_UP_STEPS = 8  # Two to learn the order, two to measure compute, and a new plan's mappings.
TIMED_STEPS = 5
# For each budget in percent, the numbers of tokens.
CASES: dict[str, dict[int, tuple[int, ...]]] = {
    "bf16": {50: (1, 4096, 8192), 25: (1,), 80: (1, 1024), 92: (1,)},
    "fp8": {50: (1,)},
}
PACKED_TARGETS = {("bf16", 50, 1): 0.60, ("fp8", 50, 1): 0.85}


class Steady(NamedTuple):
    seconds: float
    floor: float
    is_tied: bool  # Whether compute and link times are within 25%.
    uploaded: int  # In a step.
    decoded: int
    ring: int


class Subject:
    """A model, plainly on the GPU and in files, with its outputs and step times."""

    def __init__(self, name: str, plain: Any, path: Path, paged: Callable[[int], Any]) -> None:
        self.name, self.path, self.paged = name, path, paged
        self.bytes = sum(parameter.nbytes for parameter in plain.parameters())
        self.table_bytes = plain.get_input_embeddings().weight.nbytes
        counts = {tokens for case in CASES[name].values() for tokens in case}
        vocabulary = networks.LLAMA["vocab_size"]
        self.inputs = {n: torch.randint(vocabulary, (1, n), device="cuda") for n in counts}
        self.logits = {n: self.forward(plain, n) for n in counts}
        self.seconds = {n: median_time(self.stepper(plain, n), TIMED_STEPS) for n in counts}

    def forward(self, model: Any, tokens: int) -> torch.Tensor:
        logits: torch.Tensor = model(self.inputs[tokens], use_cache=False).logits
        self.latest = logits
        return logits

    def stepper(self, model: Any, tokens: int) -> Callable[[], object]:
        return lambda: self.forward(model, tokens)


def bf16(folder: Path) -> Subject:
    path, plain = folder / "first", networks.llama(seed=1)
    networks.save_unless_there(plain, path)
    load = libpager.torch.from_pretrained
    return Subject(
        "bf16",
        plain,
        path,
        lambda size: load(AutoModelForCausalLM, path, budget=size, device="cuda"),
    )


def fp8(folder: Path) -> Subject:
    path, plain = folder / "fp8.safetensors", networks.with_fp8_layers(networks.llama(seed=1))
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        safetensors.torch.save_file(plain.state_dict(), path)

    def paged(budget: int) -> Any:
        empty = networks.with_fp8_layers(networks.llama(seed=1, device="meta"))
        return libpager.torch.page(empty, budget, "cuda", weights=path)

    return Subject("fp8", plain, path, paged)


class Benchmark:
    def __init__(self, subject: Subject, build: Path, report: Report) -> None:
        self.subject, self.build, self.report = subject, build, report
        path = subject.path
        self.link = machine.Link(min(path.glob("*.safetensors")) if path.is_dir() else path)

    def pack(self) -> None:
        name, path = self.subject.name, self.subject.path
        os.sync()  # Or the disk would still be writing the model.
        command = [str(self.build / "tools/pagerctl/pagerctl"), "pack", "--json", str(path)]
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
        link = (subject.bytes - subject.table_bytes - budget) * 2 / (rate + self.link.rate())
        shorter, floor = sorted((link, subject.seconds[tokens]))
        uploaded, decoded = (
            (int(after[name]) - int(before[name])) // TIMED_STEPS
            for name in ("uploaded_bytes", "decoded_bytes")
        )
        return Steady(
            seconds, floor, floor <= 1.25 * shorter, uploaded, decoded, int(after["ring_bytes"])
        )

    def check_bits(self, tokens: int) -> None:
        expected = self.subject.logits[tokens]
        equal = machine.same_bits(self.subject.latest, expected) and bool(expected.isfinite().all())
        self.report.require_equal_bits(equal, f"at {tokens} tokens")

    def run(self, percent: int, packing: str) -> dict[int, Steady]:
        subject, budget = self.subject, self.subject.bytes * percent // 100
        settle()
        os.environ["PAGER_PACKING"] = packing
        before = machine.device_bytes_outside_torch()
        models = []
        opened = timed(lambda: models.append(subject.paged(budget)))
        warm_up = 3 if packing == "off" else WARM_UP_STEPS
        steps, peak = {}, 0
        for tokens in CASES[subject.name][percent]:
            steps[tokens] = self.steady(models[0], budget, tokens, warm_up)
            peak = max(peak, machine.device_bytes_outside_torch() - before)
        label = f"device memory / budget, {percent}%, {packing}"
        self.report(label, peak / budget, "at most", 1, f"opened in {opened:.2f} s")
        models.clear()
        return steps

    def compare(self, percent: int) -> None:
        name, report = self.subject.name, self.report
        raws, choices = self.run(percent, "off"), self.run(percent, "auto")
        for tokens, raw in raws.items():
            chosen, case = choices[tokens], f"{name}, {percent}%, {tokens} tokens"
            compute = self.subject.seconds[tokens]
            detail = (
                f"{raw.seconds * 1e3:.1f} ms; floor {raw.floor * 1e3:.1f}, "
                f"compute {compute * 1e3:.1f}, ring {raw.ring // MIB} MiB"
            )
            limit = 1.10 if raw.is_tied else 1.05
            report(f"raw / floor, {case}", raw.seconds / raw.floor, "at most", limit, detail)
            detail = (
                f"{chosen.seconds * 1e3:.1f} ms; {chosen.uploaded // MIB} MiB over the link, "
                f"{chosen.decoded // MIB} decoded"
            )
            report(f"choice / raw, {case}", chosen.seconds / raw.seconds, "at most", 1.02, detail)
            if target := PACKED_TARGETS.get((name, percent, tokens)):
                report(
                    f"choice / raw floor, {case}", chosen.seconds / chosen.floor, "at most", target
                )
            if (percent, tokens) == (80, 1):
                report(f"bytes over the link, {case}", chosen.uploaded, "at most", 0)


def main() -> int:
    subjects = {"bf16": bf16, "fp8": fp8}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("build", type=Path)
    parser.add_argument("--only", nargs="+", choices=list(subjects), default=list(subjects))
    arguments = parser.parse_args()
    logging.disable_progress_bar()
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}", flush=True)
    report = Report()
    with torch.no_grad():
        for name in arguments.only:
            benchmark = Benchmark(subjects[name](arguments.folder), arguments.build, report)
            benchmark.pack()
            for percent in CASES[name]:
                benchmark.compare(percent)
    return report.close()


if __name__ == "__main__":
    sys.exit(main())
