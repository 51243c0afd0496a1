"""Runs llama_script.py, or its paged twin, as another process."""

import json
import statistics
import subprocess
import sys
from typing import Any

STEPS = {"decode": 32, "prefill": 9}


class Script:
    def __init__(self, *prefix: str, module: str = "llama_script") -> None:
        command = [*prefix, sys.executable, "-m", f"{__package__}.{module}"]
        self._process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self.pid = self._process.pid

    def ask(self, line: str) -> Any:
        assert self._process.stdin is not None
        assert self._process.stdout is not None
        print(line, file=self._process.stdin, flush=True)
        answer = self._process.stdout.readline()
        if not answer:
            sys.exit(f"the script ended with status {self._process.wait()} at: {line}")
        return json.loads(answer)

    def run(self, kind: str, count: int = 0) -> tuple[float, str, list[float]]:
        """The median of the later half of the steps, a digest of the outputs, and every time."""
        count = count or STEPS[kind]
        answer = self.ask(f"{kind} {count}")
        return (
            statistics.median(answer["seconds"][count // 2 :]),
            answer["digest"],
            answer["seconds"],
        )

    def close(self) -> None:
        self._process.communicate()


def milliseconds(steps: list[float]) -> str:
    return " ".join(f"{step * 1e3:.0f}" for step in steps)


def paired(
    first: Script, second: Script, kind: str, pairs: int, steps: int
) -> tuple[float, str, bool]:
    """The median ratio of their steps, its range in words, and whether their outputs are equal."""
    runs = [(first.run(kind, steps), second.run(kind, steps)) for _ in range(pairs)]
    ratios = [one[0] / other[0] for one, other in runs]
    detail = f"pairs from {min(ratios):.3f} to {max(ratios):.3f}"
    return statistics.median(ratios), detail, all(one[1] == other[1] for one, other in runs)
