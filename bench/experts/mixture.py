"""Measures a mixture of the Qwen3-30B-A3B shape in transformers, beside the plain model.

With --traces, decoding follows the first of them instead of the random weights' narrow routing.
"""

import os
import sys
import time
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from transformers import AutoModelForCausalLM
from transformers.utils import logging

import libpager
import libpager.torch
from bench.experts.mixture_files import SHAPE, read_trace, route_by, write_checkpoint
from bench.harness import machine
from bench.harness.arguments import parser_of
from bench.harness.report import Report
from bench.harness.units import MIB
from bench.models.decoding import Decoder

DEVICE = "cuda"
LAYERS = 12
WARM_TOKENS, TIMED_TOKENS = 48, 64
PROMPT = 2048
EXPERT_BYTES = 6 * SHAPE["hidden_size"] * SHAPE["moe_intermediate_size"]


class Benchmark:
    def __init__(self, folder: Path, trace: Path | None) -> None:
        write_checkpoint(folder, LAYERS, DEVICE)
        self.folder, self.report = folder, Report()
        self.bytes = libpager.Model(folder).bytes
        self.trace = read_trace(trace, LAYERS).to(DEVICE) if trace else None
        self.link = machine.Link(folder / "model.safetensors")

    def plain(self, **options: Any) -> Any:
        return AutoModelForCausalLM.from_pretrained(self.folder, device_map=DEVICE, **options)

    def paged(self, budget: Any, **options: Any) -> Any:
        machine.settle()
        return libpager.torch.from_pretrained(
            AutoModelForCausalLM, self.folder, budget=budget, device=DEVICE, **options
        )

    def decode(self, model: Any, paged: bool, graph: bool) -> tuple[float, torch.Tensor, Any]:
        """A token's seconds, every token's logits, and what the timed ones added to the totals."""
        ids = None if self.trace is None else self.trace[0, :, None].clone()
        if ids is not None:
            route_by(model, ids)
        decoder = Decoder(model, paged, graph)

        def run(first: int, count: int) -> None:
            for token in range(first, first + count):
                if ids is not None and self.trace is not None:
                    ids.copy_(self.trace[token % len(self.trace), :, None])
                decoder.step()

        machine.timed(lambda: run(0, WARM_TOKENS))
        before = _totals(model) if paged else {}
        seconds = machine.timed(lambda: run(WARM_TOKENS, TIMED_TOKENS)) / TIMED_TOKENS
        added = {name: _totals(model)[name] - value for name, value in before.items()}
        return seconds, torch.cat(decoder.history), added

    def token(self, case: str, budget: Any, limit: float, graph: bool, kind: str = "auto") -> None:
        where = f"{case}, {kind}, {'graph' if graph else 'eager'}"
        plain, expected, _ = self.decode(self.plain(experts_implementation=kind), False, graph)
        model = self.paged(budget, experts_implementation=kind)
        seconds, logits, added = self.decode(model, True, graph)
        self.report.require_equal_bits(machine.same_bits(logits, expected), where)
        rate = added["misses"] / max(added["lookups"], 1)  # Of the layers that are cached.
        routed = SHAPE["num_experts_per_tok"] if self.trace is None else self.trace.shape[-1]
        missed = rate * LAYERS * routed * EXPERT_BYTES if case != "all fits" else 0
        detail = f"{seconds * 1e3:.2f} ms, plain {plain * 1e3:.2f} ms, {rate:.1%} missed"
        self.report(where, seconds / (plain + missed / self.link.rate()), "at most", limit, detail)

    def decoding(self) -> None:
        for kind in ("auto", "batched_mm", "grouped_mm"):
            for graph in (False, True):
                self.token("25%", "25%", 1.10, graph, kind)

    def unregistered(self) -> None:
        with mock.patch.dict(os.environ, PAGER_REGISTRATION="0"):
            for graph in (False, True):
                self.token("no registration", "25%", 1.10, graph)
            with mock.patch.dict(os.environ, PAGER_PACKING="off"):
                half = libpager.Pager(self.bytes // 4, DEVICE, pinning_budget=self.bytes // 2)
                self.token("half pinnable", half, 1.10, graph=False)

    def fits(self) -> None:
        for graph in (False, True):
            self.token("all fits", "110%", 1.05, graph)

    def prompt(self) -> None:
        torch.manual_seed(0)
        tokens = torch.randint(SHAPE["vocab_size"], (1, PROMPT), device=DEVICE)
        scores = torch.rand(LAYERS, PROMPT, SHAPE["num_experts"], device=DEVICE)
        ids = scores.topk(SHAPE["num_experts_per_tok"]).indices

        def measure(model: Any) -> tuple[float, torch.Tensor]:
            route_by(model, ids)
            logits = [model(tokens, logits_to_keep=1).logits for _ in range(3)]
            return machine.median_time(lambda: model(tokens, logits_to_keep=1), 5), logits[-1]

        plain, expected = measure(self.plain())
        seconds, logits = measure(self.paged("25%"))
        self.report.require_equal_bits(machine.same_bits(logits, expected), "in a prompt")
        table = 2 * SHAPE["vocab_size"] * SHAPE["hidden_size"]  # A prompt reads few of its rows.
        floor = max(plain, (self.bytes * 3 // 4 - table) / self.link.rate())
        detail = f"{seconds * 1e3:.0f} ms, plain {plain * 1e3:.0f} ms"
        self.report("a prompt / its floor", seconds / floor, "at most", 1.15, detail)

    def opening(self) -> None:
        """The baseline lets transformers fuse the experts in RAM, and pages them from there."""
        start = time.perf_counter()
        libpager.torch.page(AutoModelForCausalLM.from_pretrained(self.folder), "25%", DEVICE)
        copying = time.perf_counter() - start
        machine.settle()
        with mock.patch.dict(os.environ, PAGER_PACKING="off"):
            before, start = machine.private_host_bytes(), time.perf_counter()
            model = self.paged("25%")
            seconds = time.perf_counter() - start
            model(torch.ones(1, 8, dtype=torch.long, device=DEVICE))
        ram = (machine.private_host_bytes() - before) / MIB
        self.report("private RAM, MiB", ram, "at most", 512)
        self.report("opening / with copies", seconds / copying, "at most", 0.25, f"{seconds:.1f} s")

    def peers(self) -> None:
        """accelerate as its users run it. This has no target."""
        memory = {0: self.bytes // 4, "cpu": 2 * self.bytes}
        offloaded = AutoModelForCausalLM.from_pretrained(
            self.folder, device_map="auto", max_memory=memory
        )
        for name, model in {"accelerate": offloaded, "libpager": self.paged("25%")}.items():
            decoder = Decoder(model, paged=False, graph=False)
            print(f"{name}: {1 / machine.median_time(decoder.step, 9):.1f} tokens a second")


def _totals(model: Any) -> dict[str, int]:
    experts = libpager.torch.stats(model)["experts"] or {}
    return {name: experts.get(name, 0) for name in ("lookups", "misses")}


@torch.no_grad()
def main() -> int:
    parser = parser_of(__doc__)
    parser.add_argument("--traces", nargs="+", type=Path, default=[None], metavar="CSV")
    arguments = parser.parse_args()
    logging.disable_progress_bar()
    benchmark = Benchmark(arguments.folder / "mixture", arguments.traces[0])
    for part in arguments.only:
        getattr(benchmark, part)()
    return benchmark.report.close()


if __name__ == "__main__":
    sys.exit(main())
