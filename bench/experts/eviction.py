"""Runs experts_bench: the misses of experts that are pinned by range, on synthetic routing."""

import sys

from bench.harness.arguments import parse_arguments
from bench.harness.report import Report


def main() -> int:
    build, report = parse_arguments(__doc__).build, Report()
    report.run_program("experts_bench", [build / "bench/experts_bench"])
    return report.close()


if __name__ == "__main__":
    sys.exit(main())
