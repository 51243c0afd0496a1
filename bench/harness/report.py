"""Prints figures beside their targets, and passes them on to `python -m bench`."""

import json
import os
import subprocess
import sys
from collections.abc import Sequence
from typing import Literal, NoReturn

# A benchmark's exit status. Any other is a failure too.
PASSED, FAILED, MISSED, SKIPPED = 0, 1, 3, 77

RECORDS_VARIABLE = "BENCH_RECORDS"
"""It names a file that gets a line of JSON for each figure, which so outlives a killed run."""


def _record(kind: str, **fields: object) -> None:
    if file := os.environ.get(RECORDS_VARIABLE):
        with open(file, "a") as records:
            print(json.dumps({"kind": kind, **fields}), file=records)


def skip(reason: str) -> NoReturn:
    """For a lack that shows only once the benchmark has started."""
    _record("skip", reason=reason)
    sys.exit(SKIPPED)


class Report:
    def __init__(self) -> None:
        self._misses = self._differences = 0

    def __call__(
        self,
        name: str,
        value: float,
        target: Literal["at most", "at least"],
        limit: float,
        detail: str = "",
    ) -> None:
        met = bool(value <= limit if target == "at most" else value >= limit)
        self._misses += not met
        verdict = "" if met else "MISSED"
        print(f"{name:<44}{value:8.3f}  {target} {limit:<6.4g}{verdict:<7}{detail}", flush=True)
        _record(
            "figure", name=name, value=value, target=target, limit=limit, met=met, detail=detail
        )

    def time(self, case: str, contestant: str, seconds: float) -> None:
        """For the pictures."""
        _record("time", case=case, contestant=contestant, seconds=seconds)

    def require_equal_bits(self, equal: bool, where: str) -> None:
        if not equal:
            self._differences += 1
            print(f"DIFFERENT BITS {where}", flush=True)

    def run_program(self, name: str, command: Sequence[object]) -> None:
        """One that has its own targets, and exits with 1 if it misses any."""
        done = subprocess.run([*map(str, command)])
        if done.returncode != 1:
            done.check_returncode()
        self(f"{name}: whether a target was missed", done.returncode, "at most", 0)

    def close(self) -> int:
        """The exit status."""
        print(f"targets missed: {self._misses}; outputs different: {self._differences}")
        return FAILED if self._differences else MISSED if self._misses else PASSED
