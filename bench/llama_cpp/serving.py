"""Measures llama-server with the plug-in, beside its own settings at equal peak device memory.

Nothing else may use the GPU.
"""

import dataclasses
import os
import random
import statistics
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from bench.harness import machine
from bench.harness.arguments import PLUGIN, parser_of
from bench.harness.report import Report
from bench.harness.units import MIB
from bench.llama_cpp.gguf_files import QWEN3_30B_A3B, QWEN3_32B, bytes_of, tensors_of, write_model
from bench.llama_cpp.server import Server, Totals, serve

PROMPT, SEQUENCES = 2048, 8
TOKENS, SLOW_TOKENS = 128, 12  # The first is llama-bench's number.
STOCK = "CUDA0"
SHAPES = {
    "decoding": QWEN3_30B_A3B,
    "prompt": dataclasses.replace(QWEN3_30B_A3B, routes_by_token=True),
    "dense": QWEN3_32B,
}


class Result(NamedTuple):
    """Times are in seconds."""

    first_token: float
    prompt: float
    token: float
    batch: float
    peak: int
    choices: object


def _step(server: Server, prompts: Sequence[Sequence[int]], tokens: int) -> float:
    answers = server.complete(prompts, tokens, ignore_eos=True)
    timings = [one["timings"] for one in (answers if len(prompts) > 1 else [answers])]
    return max(float(one["predicted_ms"]) / (int(one["predicted_n"]) - 1) for one in timings) / 1e3


class Benchmark:
    def __init__(self, folder: Path, logs: Path, programs: Path, plugin: Path) -> None:
        self.folder, self.log = folder, logs / "server.log"
        self.programs, self.plugin, self.report = programs, plugin.resolve(), Report()

    def write(self, name: str) -> None:
        """Unless it is there."""
        self.file, self.shape = self.folder / f"{name}.gguf", (shape := SHAPES[name])
        if not self.file.exists():
            write_model(self.file.with_suffix(".part"), shape).rename(self.file)
        # llama.cpp keeps the embedding table on the CPU.
        sizes = {one[0]: bytes_of(one) for one in tensors_of(shape) if "token_embd" not in one[0]}
        self.bytes = sum(sizes.values())
        self.expert_bytes = sum(size for name, size in sizes.items() if "_exps" in name)

    def run(self, *arguments: object, microbatch: int = 2048, **variables: str) -> Result:
        usual = ["-m", self.file, "-c", 4096, "-kvu", "-np", SEQUENCES, "-ub", microbatch]
        usual += ["-fit", "off", "--cache-ram", 0, "-lv", 4]
        tokens = random.Random(0).choices(range(3, self.shape.vocabulary), k=PROMPT)
        before, start = machine.used_bytes(), time.perf_counter()
        with serve(self.programs, [*usual, *arguments], os.environ | variables, self.log) as server:
            server.complete(tokens[:8], 1)
            first_token = time.perf_counter() - start
            choices = [server.choices(tokens[:8]), server.choices(tokens)]
            peak = machine.used_bytes()
            prompts = [server.complete(tokens, 1)["timings"]["prompt_ms"] / 1e3 for _ in range(3)]
            peak = max(peak, machine.used_bytes())
            token = _step(server, [tokens[8:16]], SLOW_TOKENS)
            if token < 0.05:
                token = _step(server, [tokens[16:24]], TOKENS)
            peak = max(peak, machine.used_bytes())
            batch = _step(server, [tokens[first::256] for first in range(SEQUENCES)], SLOW_TOKENS)
            peak = max(peak, machine.used_bytes()) - before
        result = Result(first_token, statistics.median(prompts), token, batch, peak, choices)
        print(
            f"{' '.join(map(str, arguments))} -ub {microbatch}: {peak / MIB:.0f} MiB; "
            f"tokens a second: prompt {PROMPT / result.prompt:.0f}, one sequence {1 / token:.1f}, "
            f"{SEQUENCES} sequences {SEQUENCES / batch:.1f}; first token {first_token:.1f} s",
            flush=True,
        )
        return result

    def stock(self, *arguments: object, microbatch: int = 2048) -> Result:
        return self.run("-dev", STOCK, *arguments, microbatch=microbatch)

    def paged(self, budget: object, fits: Result, microbatch: int = 2048, **more: str) -> Result:
        more |= {"GGML_BACKEND_PATH": str(self.plugin), "PAGER_BUDGET": str(budget)}
        result = self.run("-dev", "PAGER0", microbatch=microbatch, **more)
        totals = Totals.read(self.log.read_text(errors="replace"))
        print(f"  budget {budget}: {totals.misses} of {totals.lookups} experts missed")
        self.report.require_equal_bits(result.choices == fits.choices, f"in {budget}")
        return result

    def within(
        self, peak: int, setting: Callable[[int], Sequence[object]], count: int, unit: float
    ) -> tuple[Sequence[object], Result]:
        """The setting with the most units of weights on the GPU that `peak` holds, unmapped.

        It may take 2% more.
        """
        result = self.stock(*setting(count), "-lm", "none")
        if (more := int((peak - result.peak) // unit)) and not peak < result.peak < 1.02 * peak:
            count += more
            result = self.stock(*setting(count), "-lm", "none")
        return setting(count), result

    def stock_for_experts(self, peak: int) -> list[tuple[Sequence[object], Result]]:
        layers, share = self.shape.layers, self.expert_bytes // 4 // MIB
        return [
            self.within(peak, lambda mib: ("-cmoe", "--moe-cache-mib", mib), share, MIB),
            self.within(
                peak, lambda n: ("-ncmoe", layers - n), layers // 4, self.expert_bytes / layers
            ),
        ]

    def record(self, model: str, ours: Result, theirs: Mapping[str, Result]) -> None:
        for name, result in {"libpager": ours, **theirs}.items():
            self.report.time(f"{model}, a token", name, result.token)
            self.report.time(f"{model}, a prompt", name, result.prompt)

    def at_the_default_microbatch(self, budget: int, setting: Sequence[object]) -> None:
        self.paged(budget, self.stock(microbatch=512), microbatch=512)
        self.stock(*setting, "-lm", "none", microbatch=512)

    def all_fits(self, fits: Result) -> None:
        ours = self.paged("auto", fits)
        self.report("all fits, a prompt / stock", fits.prompt / ours.prompt, "at least", 0.97)
        self.report("all fits, decoding / stock", fits.token / ours.token, "at least", 0.97)

    def decoding(self) -> None:
        self.write("decoding")
        fits, budget = self.stock(), self.bytes - self.expert_bytes * 3 // 4
        ours = self.paged(budget, fits)
        (cache, cached), (_, split) = self.stock_for_experts(ours.peak)
        self.record("narrow routing", ours, {"--moe-cache-mib": cached, "-ncmoe": split})
        best, mapped = min(cached.token, split.token), self.stock(*cache).token
        self.report("mixture, decoding / the best", best / ours.token, "at least", 1.15)
        self.report("mixture, decoding / a mapped cache", mapped / ours.token, "at least", 2.5)
        start = min(cached.first_token, split.first_token) / ours.first_token
        self.report("mixture, first token / -lm none", start, "at least", 2)
        print("with no file registered:")
        self.paged(budget, fits, PAGER_REGISTRATION="0")
        self.all_fits(fits)

    def prompt(self) -> None:
        self.write("prompt")
        budget = self.bytes - self.expert_bytes * 3 // 4
        ours = self.paged(budget, self.stock())
        cached, split = self.stock_for_experts(ours.peak)
        self.record("random routing", ours, {"--moe-cache-mib": cached[1], "-ncmoe": split[1]})
        setting, best = min(cached, split, key=lambda one: one[1].prompt)
        self.report("mixture, a prompt / the best", best.prompt / ours.prompt, "at least", 1.3)
        self.at_the_default_microbatch(budget, setting)

    def dense(self) -> None:
        self.write("dense")
        fits, budget, layers = self.stock(), self.bytes // 2, self.shape.layers
        ours = self.paged(budget, fits)
        link = (self.bytes - budget) / machine.Link(self.file).rate()
        setting, best = self.within(
            ours.peak, lambda count: ("-ngl", count), layers // 2, self.bytes / layers
        )
        self.record("dense", ours, {"-ngl": best})
        self.report("dense, a prompt / the best", best.prompt / ours.prompt, "at least", 1.25)
        for name, limit in {"prompt": 1.10, "token": 1.07, "batch": 1.07}.items():
            floor = max(getattr(fits, name), link)
            self.report(f"dense, a {name} / floor", getattr(ours, name) / floor, "at most", limit)
        print(f"one sequence: {best.token / ours.token:.2f} times as fast as with the CPU's half")
        start = best.first_token / ours.first_token
        self.report("dense, first token / -lm none", start, "at least", 2)
        self.at_the_default_microbatch(budget, setting)
        self.all_fits(fits)


def main() -> int:
    parser = parser_of(__doc__)
    parser.add_argument("--llama-cpp", type=Path, required=True, help="where llama-server is")
    arguments = parser.parse_args()
    plugin = arguments.build / PLUGIN
    benchmark = Benchmark(arguments.folder, arguments.out, arguments.llama_cpp, plugin)
    for part in arguments.only:
        getattr(benchmark, part)()
    return benchmark.report.close()


if __name__ == "__main__":
    sys.exit(main())
