"""Measures a mixture of the Qwen3-30B-A3B shape in transformers, beside the plain model.

With --traces, decoding follows the first of them instead of the random weights' narrow routing. A
token's floor counts the misses that it has with no guess at the next layer. A trace has no hidden
states to guess from, so the guesses are its ids, with as many wrong as a real model's have.
"""

import contextlib
import functools
import itertools
import os
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import torch
from transformers import AutoModelForCausalLM
from transformers.utils import logging

import libpager
import libpager.torch
from bench.experts.mixture_files import (
    SHAPE,
    guesses_at,
    guessing,
    read_trace,
    routed_by,
    write_checkpoint,
)
from bench.harness import machine
from bench.harness.arguments import parser_of
from bench.harness.report import Report
from bench.harness.units import MIB
from bench.models.decoding import Decoder
from bench.race.peers import group_offloading
from bench.race.peers.host_model import HostModel

DEVICE = "cuda"
LAYERS = 12
WARM_TOKENS, TIMED_TOKENS, TURN = 32, 64, 8
PROMPT = 2048
EXPERT_BYTES = 6 * SHAPE["hidden_size"] * SHAPE["moe_intermediate_size"]
KINDS = ("batched_mm", "grouped_mm")
PATIENCE = 60


class Decoded(NamedTuple):
    seconds: float
    """Of a token."""
    logits: torch.Tensor


class Benchmark:
    def __init__(self, folder: Path, trace: Path | None) -> None:
        write_checkpoint(folder, LAYERS, DEVICE)
        self.folder, self.report = folder, Report()
        self.bytes = libpager.Model(folder).bytes
        self.trace = read_trace(trace, LAYERS).to(DEVICE) if trace else None
        self.link = machine.Link(folder / "model.safetensors")

    @functools.cached_property
    def plain(self) -> Any:
        return AutoModelForCausalLM.from_pretrained(self.folder, device_map=DEVICE)

    def paged(self, budget: Any) -> Any:
        machine.settle()
        return libpager.torch.from_pretrained(
            AutoModelForCausalLM, self.folder, budget=budget, device=DEVICE
        )

    @functools.cached_property
    def quarter(self) -> Any:
        """At 25%, once its experts have packed themselves."""
        model, start = self.paged("25%"), time.perf_counter()
        Decoder(model, paged=True, graph=False)
        while _totals(model)["packed_layers"] < LAYERS and time.perf_counter() < start + PATIENCE:
            time.sleep(0.1)
        seconds = time.perf_counter() - start
        print(f"{_totals(model)['packed_layers']} layers had packed after {seconds:.1f} s")
        return model

    def decode(
        self, model: Any, kind: str, graph: bool, guesses: torch.Tensor | None = None
    ) -> tuple[Decoded, Decoded, float]:
        """The plain model's tokens and this one's, in turns, and the miss rate of cached layers."""
        ids = None if self.trace is None else self.trace[0, :, None].clone()
        guessed = None if guesses is None else guesses[0, :, None].clone()

        def run(decoder: Decoder, first: int, count: int) -> None:
            for token in range(first, first + count):
                for row, rows in ((ids, self.trace), (guessed, guesses)):
                    if row is not None and rows is not None:
                        row.copy_(rows[token % len(rows), :, None])
                decoder.step()

        with guessing(guessed), contextlib.ExitStack() as stack:
            for one in (self.plain, model):
                one.set_experts_implementation(kind)
                if ids is not None:
                    stack.enter_context(routed_by(one, ids))
            plain, ours = Decoder(self.plain, False, graph), Decoder(model, True, graph)
            for decoder in (plain, ours):
                machine.timed(functools.partial(run, decoder, 0, WARM_TOKENS))
            before, plain_seconds, seconds = _totals(model), 0.0, 0.0
            for first in range(WARM_TOKENS, WARM_TOKENS + TIMED_TOKENS, TURN):
                turn = functools.partial(run, first=first, count=TURN)
                plain_seconds += machine.timed_without_hooks(functools.partial(turn, plain))
                seconds += machine.timed(functools.partial(turn, ours))
        misses, lookups = (_totals(model)[name] - before[name] for name in ("misses", "lookups"))
        return (
            Decoded(plain_seconds / TIMED_TOKENS, torch.cat(plain.history)),
            Decoded(seconds / TIMED_TOKENS, torch.cat(ours.history)),
            misses / max(lookups, 1),
        )

    def token(self, case: str, model: Any, limit: float, kind: str, graph: bool) -> None:
        where = f"{case}, {kind}, {'graph' if graph else 'eager'}"
        plain, ours, rate = self.decode(model, kind, graph)
        self.report.require_equal_bits(machine.same_bits(ours.logits, plain.logits), where)
        routed = SHAPE["num_experts_per_tok"] if self.trace is None else self.trace.shape[-1]
        missed = rate * LAYERS * routed * EXPERT_BYTES if case != "all fits" else 0
        floor = plain.seconds + missed / self.link.rate()
        detail = f"{ours.seconds * 1e3:.2f} ms, plain {plain.seconds * 1e3:.2f}, {rate:.1%} missed"
        self.report(where, ours.seconds / floor, "at most", limit, detail)
        if graph and self.trace is not None and case != "all fits":
            plain, early, rate = self.decode(model, kind, graph, guesses_at(self.trace))
            self.report.require_equal_bits(machine.same_bits(early.logits, plain.logits), where)
            detail = f"{early.seconds * 1e3:.2f} ms, {rate:.1%} missed"
            self.report(f"{where}, guessing", early.seconds / floor, "at most", limit, detail)

    def decoding(self) -> None:
        for kind, graph in itertools.product(KINDS, (False, True)):
            self.token("25%", self.quarter, 1.10, kind, graph)

    def unregistered(self) -> None:
        with mock.patch.dict(os.environ, PAGER_REGISTRATION="0"):
            model = self.paged("25%")
            for graph in (False, True):
                self.token("no registration", model, 1.10, KINDS[0], graph)
            del model
            with mock.patch.dict(os.environ, PAGER_PACKING="off"):
                half = libpager.Pager(self.bytes // 4, DEVICE, pinning_budget=self.bytes // 2)
                self.token("half pinnable", self.paged(half), 1.10, KINDS[0], graph=False)

    def fits(self) -> None:
        model = self.paged("110%")
        self.decode(model, KINDS[0], graph=True)  # Each expert is missed once.
        for kind, graph in itertools.product(KINDS, (False, True)):
            self.token("all fits", model, 1.05, kind, graph)

    def prompt(self) -> None:
        torch.manual_seed(0)
        tokens = torch.randint(SHAPE["vocab_size"], (1, PROMPT), device=DEVICE)
        scores = torch.rand(LAYERS, PROMPT, SHAPE["num_experts"], device=DEVICE)
        ids = scores.topk(SHAPE["num_experts_per_tok"]).indices

        def measure(model: Any) -> tuple[float, torch.Tensor]:
            model.set_experts_implementation("grouped_mm")
            with routed_by(model, ids):
                logits = [model(tokens, logits_to_keep=1).logits for _ in range(3)]
                return machine.median_time(lambda: model(tokens, logits_to_keep=1), 5), logits[-1]

        plain, expected = measure(self.plain)
        table = 2 * SHAPE["vocab_size"] * SHAPE["hidden_size"]  # A prompt reads few of its rows.
        floor = max(plain, (self.bytes * 3 // 4 - table) / self.link.rate())
        with mock.patch.dict(os.environ, PAGER_PACKING="off"):
            raw = self.paged("25%")
        for name in ("raw", "packed"):
            seconds, logits = measure(raw if name == "raw" else self.quarter)
            self.report.require_equal_bits(machine.same_bits(logits, expected), "in a prompt")
            detail = f"{seconds * 1e3:.0f} ms, plain {plain * 1e3:.0f} ms"
            self.report(f"a prompt, {name} / its floor", seconds / floor, "at most", 1.15, detail)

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
        """accelerate as its users run it, and diffusers as in the race. This has no target."""
        memory = {0: self.bytes // 4, "cpu": 2 * self.bytes}
        offloaded = AutoModelForCausalLM.from_pretrained(
            self.folder, device_map="auto", max_memory=memory
        )
        for name, model in {"accelerate": offloaded, "libpager": self.quarter}.items():
            model.set_experts_implementation("grouped_mm")
            decoder = Decoder(model, paged=False, graph=False)
            print(f"{name}: {1 / machine.median_time(decoder.step, 9):.1f} tokens a second")
        host = HostModel(self.folder).fresh()
        step = group_offloading.place(host, self.bytes // 4, tokens=1, by_block=True).step
        token = torch.ones(1, 1, dtype=torch.long, device=DEVICE)
        print(f"diffusers: {1 / machine.median_time(lambda: step(token), 9):.1f} tokens a second")


def _totals(model: Any) -> dict[str, int]:
    experts = libpager.torch.stats(model)["experts"] or {}
    return {name: experts.get(name, 0) for name in ("lookups", "misses", "packed_layers")}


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
