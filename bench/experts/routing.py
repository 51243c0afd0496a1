"""Runs routing_bench: the expert cache's misses and speed, on each trace of recorded routing."""

import sys
from pathlib import Path

from bench.harness.arguments import parser_of
from bench.harness.report import Report


def main() -> int:
    parser = parser_of(__doc__)
    parser.add_argument("--traces", nargs="+", type=Path, required=True, metavar="CSV")
    parser.add_argument("--expert-size", default="3MiB", help="default: %(default)s")
    parser.add_argument("--share", default="25%", help="of the experts; default: %(default)s")
    arguments = parser.parse_args()
    report, program = Report(), arguments.build / "bench/routing_bench"
    experts = arguments.folder / "routed-experts"
    experts.unlink(missing_ok=True)  # A run that was killed leaves it.
    for trace in arguments.traces:
        report.run_program(
            trace.name, [program, trace, arguments.expert_size, arguments.share, experts]
        )
    return report.close()


if __name__ == "__main__":
    sys.exit(main())
