"""Compares the step times that `pagerctl plan` predicts with those that `pagerctl run` measures.

--shapes is a folder of .tsv files with the columns name, dtype, shape and bytes. Each shape is
written as a safetensors file of random bytes, run at three budgets and three compute times, and
deleted.
"""

import argparse
import csv
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from bench.harness.arguments import PAGERCTL, parser_of
from bench.harness.report import Report
from bench.planner.headers import header_of

SHAPES = ["llama-3.1-8b", "flux1-dev", "minimax-h3-pruned-int8"]
BUDGETS = ["25%", "50%", "75%"]
COMPUTE_OVER_LINK = [0.25, 1, 2]
BYTE_KEYS = ["resident_bytes", "ring_bytes", "streamed_bytes_per_step"]
TOLERANCE = 0.05
CHUNK = 64 << 20


def read_shape(shape: Path) -> Iterator[tuple[str, str, list[int], int]]:
    with shape.open(newline="", encoding="utf-8-sig") as rows:
        for row in csv.DictReader(rows, delimiter="\t"):
            sizes = [int(size) for size in row["shape"].split(",") if size.strip().isdigit()]
            yield row["name"], row["dtype"], sizes, int(row["bytes"])


def write_model(shape: Path, path: Path) -> None:
    """Writes real data in large aligned chunks: a sparse file's small folios copy more slowly."""
    header, data_bytes = header_of(read_shape(shape))
    size = len(header) + data_bytes
    noise = memoryview(os.urandom(min(size, CHUNK) + 65536))
    with path.open("wb", buffering=0) as file, ThreadPoolExecutor(8) as pool:

        def write(offset: int) -> None:
            # Each chunk starts elsewhere in the noise, so that a misplaced page shows.
            chunk = noise[offset // CHUNK % 65536 :][: min(CHUNK, size - offset)]
            while chunk:
                written = os.pwrite(file.fileno(), chunk, offset)
                chunk, offset = chunk[written:], offset + written

        list(pool.map(write, range(0, size, CHUNK)))
        os.pwrite(file.fileno(), header, 0)


def pagerctl(program: str, command: str, model: Path, **options: object) -> Any:
    flags = [f"--{name}={value}" for name, value in options.items()]
    done = subprocess.run([program, command, model, "--json", *flags], stdout=subprocess.PIPE)
    if done.returncode != 0:
        sys.exit(f"pagerctl {command} {' '.join(flags)} exited with {done.returncode}")
    return json.loads(done.stdout)


def compare(program: str, model: Path, device: str, budget: str, compute: float) -> tuple[Any, Any]:
    """What `run` measures, and what `plan` predicts from that run's link and unpaged step."""
    run = pagerctl(program, "run", model, device=device, budget=budget, compute=compute, steps=3)
    plan = pagerctl(
        program,
        "plan",
        model,
        device=run["device"],
        budget=budget,
        link=run["link_bytes_per_second"],
        compute=run["compute_seconds"],
    )
    return run, plan


def parse_arguments() -> argparse.Namespace:
    parser = parser_of(__doc__)
    parser.add_argument("--shapes", type=Path, required=True, metavar="FOLDER")
    parser.add_argument("--models", nargs="+", default=SHAPES, metavar="NAME", help="without .tsv")
    parser.add_argument("--device", default="cuda", choices=["cuda", "host"])
    parser.add_argument("--link", type=float, default=50e9, help="bytes a second, until measured")
    parser.add_argument("--seconds", type=float, default=600, help="start no run after this long")
    return parser.parse_args()


def main() -> int:
    os.environ["PAGER_PACKING"] = "off"  # Random bytes do not pack as their type would.
    arguments = parse_arguments()
    program, device, link = str(arguments.build / PAGERCTL), arguments.device, arguments.link
    start = time.monotonic()
    errors, differing = [], 0

    def is_late() -> bool:
        return bool(time.monotonic() - start > arguments.seconds)

    print("| shape | budget | compute/link | link GB/s | predicted | measured | error | bytes |")
    print("|---|---|---|---|---|---|---|---|", flush=True)
    for name in arguments.models:
        if is_late():
            break
        with tempfile.TemporaryDirectory(dir=arguments.folder) as scratch:
            model = Path(scratch, f"{name}.safetensors")
            write_model(arguments.shapes / f"{name}.tsv", model)
            for budget in BUDGETS:
                sizes = pagerctl(program, "plan", model, device=device, budget=budget)
                for ratio in COMPUTE_OVER_LINK:
                    if is_late():
                        break
                    compute = ratio * sizes["streamed_bytes_per_step"] / link
                    run, plan = compare(program, model, device, budget, compute)
                    link = run["link_bytes_per_second"]
                    predicted, measured = plan["step_seconds"], run["step_seconds"]
                    errors.append(predicted / measured - 1)
                    differences = [
                        f"{key} {plan[key] - run[key]:+}"
                        for key in BYTE_KEYS
                        if plan[key] != run[key]
                    ]
                    differing += len(differences)
                    print(
                        f"| {name} | {budget} | {ratio} | {link / 1e9:.1f} "
                        f"| {predicted * 1e3:.1f} ms | {measured * 1e3:.1f} ms "
                        f"| {errors[-1]:+.1%} | {', '.join(differences) or 'equal'} |",
                        flush=True,
                    )
    if not errors:
        sys.exit("there was no time for a run")
    cases = len(arguments.models) * len(BUDGETS) * len(COMPUTE_OVER_LINK)
    worst = max(errors, key=abs)
    print(
        f"\n{len(errors)} of {cases} cases in {time.monotonic() - start:.0f} s: "
        f"median error {statistics.median(map(abs, errors)):.1%}, worst {worst:+.1%}"
    )
    report = Report()
    report("the worst forecast's error", abs(worst), "at most", TOLERANCE)
    report("byte figures that differ", differing, "at most", 0)
    report("cases that there was no time for", cases - len(errors), "at most", 0)
    return report.close()


if __name__ == "__main__":
    sys.exit(main())
