"""What is saved of a run. Each has a folder of its own within the results' folder."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

FILE = "result.json"

Outcome = Literal["passed", "missed a target", "failed", "not finished", "skipped"]


@dataclass
class Result:
    benchmark: str
    parts: list[str]
    outcome: Outcome
    reason: str = ""
    commit: str = ""
    machine: dict[str, Any] = field(default_factory=dict)
    options: list[str] = field(default_factory=list)
    started: str = ""
    duration: float = 0
    figures: list[dict[str, Any]] = field(default_factory=list)
    """Each with its target."""
    seconds: dict[str, dict[str, float]] = field(default_factory=dict)
    """By case, and then by contestant."""

    @property
    def has_measured(self) -> bool:
        """To its end, and with the right outputs."""
        return self.outcome in ("passed", "missed a target")

    def take_records(self, file: Path) -> None:
        """Those that harness/report.py has written."""
        # A killed process may have left its last line unfinished.
        for record in map(json.loads, file.read_text().split("\n")[:-1]):
            kind = record.pop("kind")
            if kind == "figure":
                self.figures.append(record)
            elif kind == "time":
                self.seconds.setdefault(record["case"], {})[record["contestant"]] = record[
                    "seconds"
                ]
            else:
                self.reason = record["reason"]

    def save(self, folder: Path) -> None:
        (folder / FILE).write_text(json.dumps(asdict(self), indent=1) + "\n")


def read(folder: Path) -> Result | None:
    file = folder / FILE
    return Result(**json.loads(file.read_text())) if file.exists() else None


def read_all(results: Path) -> list[Result]:
    """The oldest first."""
    found = [result for folder in results.glob("*/") if (result := read(folder))]
    return sorted(found, key=lambda result: result.started)
