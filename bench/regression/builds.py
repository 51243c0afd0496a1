"""Times this build of libpager beside another, in turns, on the other benchmarks' dense models."""

import multiprocessing
import re
import statistics
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any
from unittest import mock

from bench.harness.arguments import parser_of
from bench.harness.report import Report
from bench.harness.units import MIB
from bench.regression import worker
from bench.regression.worker import Case

TOKENS = (1, 1024, 4096, 8192)
SLOWEST = 1.02
CLEARLY_APART = 1.25
PACKED = Case("llama", "50%", packing="auto")
CASES = {
    "H3": Case("h3", "12GiB", (256, 1152, 2304)),
    **{f"graph, {n}%": Case("llama", f"{n}%", is_graph=True) for n in (25, 50, 75)},
    **{f"staged, {n}%": Case("llama", f"{n}%", pinning_budget=0) for n in (25, 50, 75)},
    "resident": Case("llama", "110%", (1, 4096)),
    "NF4, 50%": Case("nf4", "50%"),
    "packed, 50%": PACKED._replace(tokens=(1, 4096, 8192)),
    "packed, 25%": PACKED._replace(budget="25%"),
    "packed, 80%": PACKED._replace(budget="80%", tokens=(1, 1024)),
    "packed, 92%": PACKED._replace(budget="92%"),
    "packed, fp8": PACKED._replace(model="fp8"),
    "packed, graph": PACKED._replace(is_graph=True),
    "packed, plain": PACKED._replace(path="plain"),
    **{
        f"{path}, {percent}%": Case("llama", f"{percent}%", TOKENS, path)
        for path in ("aliased", "unaliased", "plain")
        for percent in (25, 50, 75)
    },
    "FLUX, 50%": Case("flux", "50%", (640, 5120, 9600)),
    **{f"FLUX, {n} MiB": Case("flux", f"{n}MiB", (640,)) for n in (176, 220, 400, 1024)},
}
# These are to be nearly as fast as the other build's packed step on a stream.
LIKE_PACKED = ("packed, graph", "packed, plain")


class Build:
    """A process that has one build of the package."""

    def __init__(self, first_on_path: list[str]) -> None:
        self._process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        with mock.patch.object(sys, "path", first_on_path + sys.path):
            self.location = self._process.submit(worker.location)

    def __call__(self, function: Callable[..., Any], *arguments: object) -> Any:
        return self._process.submit(function, *arguments).result()


class Comparison:
    def __init__(self, folder: Path, other: Path) -> None:
        self.folder = folder
        self.builds = [Build([]), Build([str(other)])]
        self.report = Report()
        self.their_seconds: dict[tuple[str, int], float] = {}
        print(*(build.location.result() for build in self.builds), sep=" against ", flush=True)

    def run(self, name: str, case: Case) -> None:
        path = self.builds[0](worker.write, case.model, self.folder)
        for build in self.builds:
            build(worker.open_model, case, path)
        for tokens in case.tokens:
            ours, theirs, detail = self.steady(case, tokens)
            self.their_seconds[name, tokens] = theirs
            self.compare(f"{name}, {tokens} tokens", ours, theirs, SLOWEST, detail)
            if name in LIKE_PACKED:
                theirs = self.their_seconds["packed, 50%", tokens]
                self.compare(f"{name} / packed on a stream", ours, theirs, 1.10)
        for build in self.builds:
            build(worker.close_models)

    def steady(self, case: Case, tokens: int) -> tuple[float, float, str]:
        warm_up = 3 if case.packing == "off" else 20
        first = [build(worker.steps, tokens, warm_up) for build in self.builds]
        self.report.require_equal_bits(first[0].digest == first[1].digest, f"at {tokens} tokens")
        # Short steps are limited by Python, and vary most.
        count = max(2, round(0.25 / min(first[0].seconds)))
        rounds = 1 if min(first[0].seconds) > 0.06 else 4
        runs: list[list[worker.Steps]] = [[], []]
        # A difference either way may be the link's drift, and so is timed for longer.
        for more in (rounds, 2 * rounds):
            for turn in (0, 1, 1, 0) * more:
                runs[turn].append(self.builds[turn](worker.steps, tokens, 1 + count))
            # The first step of a turn finds the ring full.
            ours, theirs = (statistics.median(s for r in of for s in r.seconds[1:]) for of in runs)
            if not SLOWEST < max(ours / theirs, theirs / ours) < CLEARLY_APART:
                break
        self.report.require_equal_bits(runs[0][-1].digest == runs[1][-1].digest, "when steady")
        moved = (one[-1].uploaded // MIB for one in runs)
        return ours, theirs, "; {} MiB a step against {}".format(*moved)

    def first_steps(self, name: str, measure: Callable[..., float], *arguments: object) -> None:
        path = self.builds[0](worker.write, "llama", self.folder)
        times: list[list[float]] = [[], []]
        for turn in (0, 1, 1, 0, 0, 1):
            times[turn].append(self.builds[turn](measure, path, *arguments))
        self.compare(name, min(times[0]), min(times[1]), SLOWEST)
        for build in self.builds:
            build(worker.close_models)

    def compare(self, name: str, ours: float, theirs: float, limit: float, more: str = "") -> None:
        detail = f"{ours * 1e3:.1f} ms against {theirs * 1e3:.1f}{more}"
        self.report(name, ours / theirs, "at most", limit, detail)


def main() -> int:
    parser = parser_of(__doc__)
    parser.add_argument(
        "--other-build", type=Path, required=True, help="its Python package is here"
    )
    parser.add_argument("--cases", type=re.compile, default="", help="a pattern of their names")
    arguments = parser.parse_args()
    comparison = Comparison(arguments.folder, arguments.other_build)
    for measure in (worker.opening, worker.switch):
        for percent in (25, 50, 75):
            if arguments.cases.search(name := f"{measure.__name__}, {percent}%"):
                comparison.first_steps(name, measure, f"{percent}%")
    for name, case in CASES.items():
        if arguments.cases.search(name):
            comparison.run(name, case)
    return comparison.report.close()


if __name__ == "__main__":
    sys.exit(main())
