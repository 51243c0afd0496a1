"""Races libpager against other offloaders and loaders, at equal peak device memory.

Each part is a contestant. Nothing else may use the GPU.
"""

import argparse
import gc
import os
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from bench.race import forking  # noqa: F401

# isort: split
from bench.harness.arguments import parser_of
from bench.race import entrants, table
from bench.race.course import Course
from bench.race.peers import aimdo, dispatch, group_offloading, loaders, shuttle
from bench.race.process import Entrant, run_apart
from bench.race.results import PACKED, RAW, Results
from bench.race.targets import judge

ENTRANTS: dict[str, tuple[str, Entrant]] = {
    "packed": (PACKED, partial(entrants.paged, packed=True)),
    "raw": (RAW, partial(entrants.paged, packed=False)),
    "aimdo": ("comfy-aimdo", aimdo.race),
    "mmgp": ("mmgp", shuttle.race),
    "diffusers": ("diffusers", group_offloading.race),
    "instanttensor": ("instanttensor", loaders.race_instanttensor),
    "safetensors": ("safetensors", loaders.race_safetensors),
    "accelerate": ("accelerate", dispatch.race),
}
WRITER_PATIENCE = 3  # Times the timeout, for the part that writes to disk.


def parse_arguments() -> argparse.Namespace:
    parser = parser_of(__doc__)
    parser.add_argument("--steps", type=int, default=3, help="timed in each case")
    parser.add_argument("--timeout", type=float, default=45, help="seconds for each contestant")
    arguments = parser.parse_args()
    if arguments.steps < 1:
        parser.error("--steps must be at least 1")
    return arguments


class Race:
    def __init__(self, arguments: argparse.Namespace, scratch: Path) -> None:
        self.arguments = arguments
        self.scratch = scratch
        self.checkpoint = arguments.folder / "first"
        self.results = Results()
        self.start_method = "fork"

    def enter(self, name: str, entrant: Entrant, patience: int = 1) -> None:
        start = time.monotonic()
        course = Course(self.checkpoint, self.scratch, self.arguments.steps, self.results.plain)
        timeout = patience * self.arguments.timeout
        for record in run_apart(name, entrant, course, timeout, self.start_method):
            self.results.add(record)
            self.results.save(self.arguments.out / "race.json")
        print(f"{name} took {time.monotonic() - start:.1f} s", flush=True)

    def run_plain(self) -> bool:
        for method in ("fork", "spawn"):  # CUDA fails in a fork if an import has started it.
            self.start_method, self.results = method, Results()
            self.enter("the plain model", entrants.plain, WRITER_PATIENCE)
            if self.results.plain:
                return True
        return False


def main() -> int:
    arguments = parse_arguments()
    os.environ.pop("PAGER_PACKING", None)
    gc.freeze()  # Or each collection in a child walks all of PyTorch, and copies its pages.
    with tempfile.TemporaryDirectory() as scratch:
        race = Race(arguments, Path(scratch))
        if not race.run_plain():
            return 1
        for key in arguments.only:
            race.enter(*ENTRANTS[key])
    race.results.save(arguments.out / "race.json")
    print(table.write_table(race.results, arguments.out))
    return judge(race.results)


if __name__ == "__main__":
    sys.exit(main())
