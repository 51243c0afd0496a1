"""Adds up JUnit reports, lists why tests were skipped and which failed, and gives the totals."""

import sys
import textwrap
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

LINES_OF_A_FAILURE = 12


def describe(case: ElementTree.Element, failure: ElementTree.Element) -> str:
    """It is repeated here because a log is read from its end, and may be cut to that."""
    lines = (failure.get("message") or failure.text or "").splitlines()[:LINES_OF_A_FAILURE]
    message = textwrap.indent("".join(f"\n{line}" for line in lines), "    ")
    return f"FAILED {case.get('classname')}.{case.get('name')}{message}"


def main(failed_runners: int, reports: list[Path]) -> int:
    passed = 0
    failures: list[str] = []
    skipped: Counter[str] = Counter()
    for report in reports:
        if not report.exists():
            continue  # Its runner failed, which is counted below.
        for case in ElementTree.parse(report).iter("testcase"):
            skip = case.find("skipped")
            if faults := case.findall("failure") + case.findall("error"):
                failures.append(describe(case, faults[0]))
            elif skip is not None:
                # GoogleTest puts the file and line first.
                lines = (skip.get("message") or "no reason given").strip().splitlines()
                skipped[lines[-1]] += 1
            else:
                passed += 1
    failed = max(len(failures), failed_runners)  # A runner that crashes reports nothing.
    for reason, count in skipped.most_common():
        print(f"skipped {count}: {reason}")
    for failure in failures:
        print(failure)
    print(f"{passed} passed, {failed} failed" + (f", {skipped.total()} skipped" if skipped else ""))
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]), [Path(name) for name in sys.argv[2:]]))
