"""Runs benchmarks one after another, and saves and counts their results."""

import contextlib
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timezone
from pathlib import Path
from typing import get_args

from bench.harness import report
from bench.runner import needs, process, results
from bench.runner.catalog import Benchmark
from bench.runner.results import Outcome, Result

_OUTCOMES: dict[int | None, Outcome] = {
    report.PASSED: "passed",
    report.MISSED: "missed a target",
    report.SKIPPED: "skipped",
    None: "not finished",
}


@dataclass
class Series:
    build: Path
    scratch: Path
    results_folder: Path
    commit: str
    inputs: Mapping[str, Sequence[Path]] = field(default_factory=dict)
    deadline: float | None = None
    """By time.monotonic()."""
    keeps_models: bool = False
    resumes: bool = False
    forces: bool = False
    _done: list[Result] = field(default_factory=list, init=False)

    def run(
        self, benchmark: Benchmark, only: Sequence[str] = (), options: Sequence[str] = ()
    ) -> None:
        """`options` are the benchmark's own."""
        parts = list(only or benchmark.parts)
        out = self.results_folder / ".".join([benchmark.name, *only])
        if self.resumes and (earlier := self._earlier(out, options)):
            earlier.reason = "in an earlier run"
            self._done.append(earlier)
            return
        if not self.forces:
            if reasons := needs.lacks(benchmark, self.build, self.inputs):
                self._done.append(Result(benchmark.name, parts, "skipped", "; ".join(reasons)))
                return
            parts = self._able_parts(benchmark, parts)
            if benchmark.parts and not parts:
                return
        if self.deadline is not None and time.monotonic() >= self.deadline:
            self._done.append(Result(benchmark.name, parts, "not finished", "no time was left"))
            return
        self._done.append(self._measure(benchmark, parts, options, out))

    def close(self) -> int:
        """The exit status: 0 only if something ran, and all that was not skipped has passed."""
        print()
        for result in self._done:
            print(f"{result.benchmark:<20} {result.outcome:<16} {result.reason}".rstrip())
        counts = Counter(result.outcome for result in self._done)
        print(", ".join(f"{counts[outcome]} {outcome}" for outcome in get_args(Outcome)))
        if any(result.started for result in self._done):
            print(f"The results are in {self.results_folder}")
        return 0 if counts.keys() - {"skipped"} == {"passed"} else 1

    def _earlier(self, out: Path, options: Sequence[str]) -> Result | None:
        result = results.read(out)
        if result is None or not result.has_measured:
            return None
        return result if (result.commit, result.options) == (self.commit, [*options]) else None

    def _able_parts(self, benchmark: Benchmark, parts: list[str]) -> list[str]:
        """The others count as skipped."""
        able = []
        for part in parts:
            if reasons := needs.missing_packages(benchmark.parts[part]):
                name = f"{benchmark.name}, {part}"
                self._done.append(Result(name, [part], "skipped", reasons[0]))
            else:
                able.append(part)
        return able

    def _measure(
        self, benchmark: Benchmark, parts: list[str], options: Sequence[str], out: Path
    ) -> Result:
        print(f"== {benchmark.name}: {benchmark.summary}", flush=True)
        result = Result(
            benchmark.name,
            parts,
            "not finished",
            commit=self.commit,
            machine=needs.machine(benchmark),
            options=[*options],
            started=datetime.now(timezone.utc).isoformat(),
        )
        out.mkdir(parents=True, exist_ok=True)
        result.save(out)  # Or an interruption would leave an older result beside this output.
        log, start = out / "output.txt", time.monotonic()
        with self._models_folder() as folder, tempfile.NamedTemporaryFile() as records:
            command = [sys.executable, "-m", benchmark.module, *options, "--only", *parts]
            command += [f"--folder={folder}", f"--out={out}", f"--build={self.build}"]
            for option in (*benchmark.inputs, *benchmark.optional_inputs):
                if option in self.inputs:
                    command += [option, *map(str, self.inputs[option])]
            # The user's own daemon would change the budgets.
            variables = {report.RECORDS_VARIABLE: records.name, "PAGER_SOCKET": "none"}
            timeout = None if self.deadline is None else self.deadline - start
            status = process.run(command, variables, log, timeout)
            result.take_records(Path(records.name))
        result.duration = round(time.monotonic() - start, 1)
        result.outcome = _OUTCOMES.get(status, "failed")
        if status is None:
            result.reason = "stopped at the time limit"
        elif result.outcome == "failed":
            result.reason = f"status {status}: see {log}"
        elif result.outcome == "missed a target":
            misses = sum(not figure["met"] for figure in result.figures)
            result.reason = f"{misses} of {len(result.figures)}"
        result.save(out)
        return result

    @contextlib.contextmanager
    def _models_folder(self) -> Iterator[Path]:
        self.scratch.mkdir(parents=True, exist_ok=True)
        if self.keeps_models:
            yield self.scratch
            return
        with tempfile.TemporaryDirectory(dir=self.scratch) as folder:
            yield Path(folder)
