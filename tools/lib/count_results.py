"""Adds up JUnit reports, lists why tests were skipped, and ends with the totals."""

import sys
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree


def main(failed_runners: int, reports: list[Path]) -> int:
    passed = failed = 0
    skipped: Counter[str] = Counter()
    for report in reports:
        if not report.exists():
            continue  # Its runner failed, which is counted below.
        for case in ElementTree.parse(report).iter("testcase"):
            skip = case.find("skipped")
            if case.find("failure") is not None or case.find("error") is not None:
                failed += 1
            elif skip is not None:
                # GoogleTest puts the file and line first.
                lines = (skip.get("message") or "no reason given").strip().splitlines()
                skipped[lines[-1]] += 1
            else:
                passed += 1
    failed = max(failed, failed_runners)  # A runner that crashes reports nothing.
    for reason, count in skipped.most_common():
        print(f"skipped {count}: {reason}")
    print(f"{passed} passed, {failed} failed" + (f", {skipped.total()} skipped" if skipped else ""))
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]), [Path(name) for name in sys.argv[2:]]))
