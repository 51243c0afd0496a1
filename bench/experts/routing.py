"""Runs routing_bench: the expert cache's misses and speed, on each trace of recorded routing.

An expert has the size of Qwen3-30B-A3B's: in Q4_K, which does not pack, and in bf16, which does.
A layer's only work is to read its routed experts, so all that the cache adds shows in full.
"""

import sys
from pathlib import Path

from bench.harness.arguments import parser_of
from bench.harness.report import Report

# The most layers, their content, and an expert's size.
CASES = {"quantized": (64, "random", "2592KiB"), "bf16": (12, "bf16", "9MiB")}


def main() -> int:
    parser = parser_of(__doc__)
    parser.add_argument("--traces", nargs="+", type=Path, required=True, metavar="CSV")
    parser.add_argument("--share", default="25%", help="of the experts; default: %(default)s")
    arguments = parser.parse_args()
    report, program = Report(), arguments.build / "bench/routing_bench"
    experts = arguments.folder / "routed-experts"
    experts.unlink(missing_ok=True)  # A run that was killed leaves it.
    for part in arguments.only:
        for trace in arguments.traces:
            command = [program, trace, *CASES[part], arguments.share, experts]
            report.run_program(f"{trace.name}, {part}", command)
    return report.close()


if __name__ == "__main__":
    sys.exit(main())
