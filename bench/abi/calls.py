"""Holds the times that abi_bench measures against their targets. It uses a GPU if there is one."""

import json
import subprocess
import sys
from pathlib import Path

from bench.harness.arguments import parser_of
from bench.harness.report import Report

PIN = "PinAndUnpinResident/weights:200"
CALLS = {
    PIN: "pin and unpin",
    "AllocateAndFreeCached/live:1": "allocate and free among 1",
    "AllocateAndFreeCached/live:100": "allocate and free among 100",
}


def nanoseconds(program: Path, output: Path, pattern: str) -> dict[str, float]:
    flags = [f"--benchmark_filter={pattern}", f"--benchmark_out={output}"]
    subprocess.run([str(program), *flags, "--benchmark_out_format=json"], check=True)
    runs = json.loads(output.read_text())["benchmarks"]
    if errors := [run["error_message"] for run in runs if run.get("error_occurred")]:
        sys.exit("\n".join(errors))
    return {run["name"]: run["real_time"] for run in runs if run["time_unit"] == "ns"}


def main() -> int:
    parser = parser_of(__doc__)
    parser.add_argument(
        "--beside", type=Path, metavar="PROGRAM", help="the abi_bench of a build to improve on"
    )
    arguments = parser.parse_args()
    report, program = Report(), arguments.build / "bench/abi_bench"
    if "calls" in arguments.only:
        ours = nanoseconds(program, arguments.out / "calls.json", "-SteadyStep")
        for name, label in CALLS.items():
            report(f"ns to {label}", ours[name], "at most", 1000)
        if arguments.beside:
            theirs = nanoseconds(arguments.beside.resolve(), arguments.out / "other.json", PIN)
            report("pin and unpin / the other build's", ours[PIN] / theirs[PIN], "at most", 0.7)
    if "steps" in arguments.only:
        nanoseconds(program, arguments.out / "steps.json", "SteadyStep")
    return report.close()


if __name__ == "__main__":
    sys.exit(main())
