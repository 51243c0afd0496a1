"""Measures libpager on diffusion transformers, and beside accelerate and diffusers, in one run."""

import functools
import os
import statistics
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import safetensors.torch
import torch

import libpager.torch
from bench.harness import machine
from bench.harness.arguments import parse_arguments
from bench.harness.machine import median_time, peak_device_bytes, settle, timed
from bench.harness.report import Report
from bench.harness.units import MIB
from bench.models import networks
from bench.models.networks import size_of

COMPUTE_OVER_LINK = (0.25, 1, 2)
H3_BUDGET = 12 << 30
TOKEN_MULTIPLE = 128
TIGHT_BUDGET, TIGHT_TOKENS = 176 * MIB, 640

Step = Callable[[Any, int], torch.Tensor]


class Load(NamedTuple):
    """A number of tokens, and what the plain model does with them."""

    tokens: int
    seconds: float
    output: torch.Tensor
    activation_bytes: int


def find_load(model: Any, step: Step, seconds: float) -> Load:
    """The one whose plain step takes about that long."""
    tokens = 8 * TOKEN_MULTIPLE
    for _ in range(3):
        fastest = min(timed(functools.partial(step, model, tokens)) for _ in range(2))
        scale = (seconds / fastest) ** 0.9
        tokens = max(1, round(tokens * min(scale, 4) / TOKEN_MULTIPLE)) * TOKEN_MULTIPLE
    return load_of(model, step, tokens)


def load_of(model: Any, step: Step, tokens: int) -> Load:
    before = reset_peak()
    output = step(model, tokens)
    activations = peak_device_bytes() - before
    return Load(tokens, median_time(lambda: step(model, tokens), 3), output, activations)


def reset_peak() -> int:
    machine.release_memory()
    return peak_device_bytes()


def offload_groups(level: str, model: Any) -> None:
    options = {"use_stream": True, "record_stream": True, "non_blocking": True}
    blocks = 1 if level == "block_level" else None
    model.enable_group_offload(
        torch.device("cuda"), offload_type=level, num_blocks_per_group=blocks, **options
    )


class Benchmark:
    def __init__(self, folder: Path) -> None:
        self.file = networks.write_randomized(networks.flux, folder / "flux.safetensors")
        self.link = machine.Link(self.file)
        self.report = Report()
        self.flux_bytes = size_of(networks.flux())

    @functools.cached_property
    def flux_loads(self) -> list[Load]:
        plain = networks.randomized(networks.flux())
        return self.loads(plain, networks.flux_step, self.flux_bytes // 2)

    def loads(self, plain: Any, step: Step, budget: int) -> list[Load]:
        link_seconds = (size_of(plain) - budget) / self.link.rate()
        return [find_load(plain, step, ratio * link_seconds) for ratio in COMPUTE_OVER_LINK]

    def steady(self, model: Any, step: Step, load: Load, warm_up: int, runs: int) -> float:
        outputs = []
        times = [
            timed(lambda: outputs.append(step(model, load.tokens))) for _ in range(warm_up + runs)
        ]
        equal = all(machine.same_bits(output, load.output) for output in outputs)
        self.report.require_equal_bits(
            equal and bool(load.output.isfinite().all()), f"at {load.tokens} tokens"
        )
        return statistics.median(times[warm_up:])

    def against_floor(self, name: str, model: Any, step: Step, loads: list[Load]) -> None:
        self.steady(model, step, loads[0], 2, 1)  # The order of use is learned from two.
        for load in loads:
            rate = self.link.rate()
            seconds = self.steady(model, step, load, 3, 3)
            stats = libpager.torch.stats(model)
            link = (stats["model_bytes"] - stats["budget_bytes"]) * 2 / (rate + self.link.rate())
            detail = (
                f"{seconds * 1e3:.1f} ms; compute {load.seconds * 1e3:.1f}, link {link * 1e3:.1f}, "
                f"ring {stats['ring_bytes'] // MIB} MiB"
            )
            ratio = seconds / max(load.seconds, link)
            self.report(
                f"step / floor, {name}, {load.tokens} tokens", ratio, "at most", 1.1, detail
            )

    def paged_flux(self, budget: int) -> Any:
        return libpager.torch.page(networks.flux(), budget, "cuda", weights=self.file)

    def offloaded_flux(self, offload: Callable[[Any], object]) -> Any:
        model = networks.flux()
        model.load_state_dict(safetensors.torch.load_file(self.file), assign=True)
        offload(model)
        return model

    def flux(self) -> None:
        model = self.paged_flux(self.flux_bytes // 2)
        self.against_floor("FLUX", model, networks.flux_step, self.flux_loads)

    def h3(self) -> None:
        model = networks.randomized(networks.h3())
        loads = self.loads(model, networks.h3_step, H3_BUDGET)
        self.against_floor("H3", libpager.torch.page(model, H3_BUDGET), networks.h3_step, loads)

    def race(self, name: str, offload: Callable[[Any], object], lead: float) -> None:
        """libpager gets the peer's peak of device memory, less the plain model's activations."""
        loads = self.flux_loads[0], self.flux_loads[-1]
        before = reset_peak()
        peer = self.offloaded_flux(offload)
        results = []
        for load in loads:
            reset_peak()
            seconds = self.steady(peer, networks.flux_step, load, 1, 2)
            results.append((load, seconds, peak_device_bytes() - before))
        del peer
        for load, theirs, their_peak in results:
            before = reset_peak()
            model = self.paged_flux(their_peak - load.activation_bytes)
            ours = self.steady(model, networks.flux_step, load, 3, 2)
            link_limits = load is self.flux_loads[0]
            detail = (
                f"{ours * 1e3:.0f} ms in {(peak_device_bytes() - before) // MIB} MiB "
                f"against {theirs * 1e3:.0f} in {their_peak // MIB}, "
                f"with {load.activation_bytes // MIB} for activations"
            )
            label = f"speed / {name}, {load.tokens} tokens"
            self.report(label, theirs / ours, "at least", lead if link_limits else 0.99, detail)
            del model

    def accelerate(self) -> None:
        from accelerate import dispatch_model, infer_auto_device_map

        def offload(model: Any) -> None:
            limits: dict[int | str, int | str] = {0: self.flux_bytes // 2, "cpu": self.flux_bytes}
            whole = model._no_split_modules
            dispatch_model(
                model,
                infer_auto_device_map(model, limits, whole),
                main_device=torch.device("cuda", 0),
            )

        self.race("accelerate", offload, 5)

    def diffusers(self) -> None:
        for level in ("block_level", "leaf_level"):
            self.race(f"diffusers {level}", functools.partial(offload_groups, level), 1)

    def tight(self) -> None:
        """In the budget that offloading by leaf leaves, which barely holds the largest weight."""
        step = networks.flux_step
        load = load_of(networks.randomized(networks.flux()), step, TIGHT_TOKENS)
        peer = self.offloaded_flux(functools.partial(offload_groups, "leaf_level"))
        model = self.paged_flux(TIGHT_BUDGET)
        runs: list[tuple[float, float, float]] = []
        for _ in range(3):
            ours = self.steady(model, step, load, 3 if not runs else 1, 2)
            settle()
            runs.append((ours, self.steady(peer, step, load, 1, 2), self.link.rate()))
        ours, theirs, rate = map(statistics.median, zip(*runs, strict=True))
        link = self.flux_bytes / rate
        detail = f"{ours * 1e3:.0f} ms against {theirs * 1e3:.0f}; link {link * 1e3:.0f}"
        self.report("speed / diffusers by leaf, 176 MiB", theirs / ours, "at least", 1, detail)


def main() -> int:
    os.environ["PAGER_PACKING"] = "off"  # The targets are for raw pages.
    arguments = parse_arguments(__doc__)
    with torch.no_grad():
        benchmark = Benchmark(arguments.folder)
        for part in arguments.only:
            settle()
            getattr(benchmark, part)()
    return benchmark.report.close()


if __name__ == "__main__":
    sys.exit(main())
