"""Starts llama.cpp's own server on loopback, and asks it."""

import contextlib
import re
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from bench.harness import loopback

GRAMMAR = "root ::= [a-z0-9]{512}"  # Random bytes are no valid text.
PATIENCE = 300


class Totals(NamedTuple):
    """The plug-in's last line in a verbose log."""

    model: int
    peak: int
    uploaded: int
    misses: int
    lookups: int

    @classmethod
    def read(cls, log: str) -> "Totals":
        line = r"PAGER0 paged (\d+) bytes in a peak of (\d+), and uploaded (\d+); .* (\d+) of (\d+)"
        return cls(*map(int, re.findall(line, log)[-1]))


class Server(NamedTuple):
    port: int
    pid: int

    def ask(self, path: str, body: object = None) -> Any:
        return loopback.ask(self.port, path, body, PATIENCE)

    def complete(self, prompt: object, tokens: int, **options: object) -> Any:
        body = {"prompt": prompt, "n_predict": tokens, "temperature": 0, "cache_prompt": False}
        return self.ask("/completion", body | options)

    def choices(self, prompt: object) -> list[tuple[int, list[float]]]:
        """Eight tokens, each with the highest log-probabilities, which depend on every logit."""
        steps = self.complete(prompt, 8, n_probs=3, grammar=GRAMMAR)["completion_probabilities"]
        return [(one["id"], [top["logprob"] for top in one["top_logprobs"]]) for one in steps]

    def is_ready(self) -> bool:
        try:
            return bool(self.ask("/health"))
        except OSError:
            return False


@contextlib.contextmanager
def serve(
    programs: Path, arguments: Sequence[object], environment: Mapping[str, str], log: Path
) -> Iterator[Server]:
    port = loopback.free_port()
    command = [programs / "llama-server", *arguments, "--host", loopback.HOST, "--port", port]
    with log.open("w") as file:
        process = subprocess.Popen([*map(str, command)], env=environment, stdout=file, stderr=file)
    server = Server(port, process.pid)

    def failure() -> RuntimeError:
        return RuntimeError(f"llama-server failed:\n{log.read_text(errors='replace')[-3000:]}")

    try:
        deadline = time.monotonic() + PATIENCE
        while not server.is_ready():
            if process.poll() is not None or time.monotonic() > deadline:
                raise failure()
            time.sleep(0.01)
        yield server
        process.terminate()
        if process.wait(PATIENCE) != 0:
            raise failure()
    finally:
        process.kill()
        process.wait()
