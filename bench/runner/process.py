"""Runs a benchmark's process, and leaves none of its children behind."""

import contextlib
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path


def _tee(lines: Iterable[str], log: Path) -> None:
    with log.open("w", buffering=1) as file:
        for line in lines:
            file.write(line)
            sys.stdout.write(line)
            sys.stdout.flush()


def run(
    command: Sequence[str], variables: Mapping[str, str], log: Path, timeout: float | None
) -> int | None:
    """Its exit status, or None if the time ran out. Its output is shown, and kept in `log`."""
    with subprocess.Popen(
        command,
        env={**os.environ, **variables, "PYTHONUNBUFFERED": "1"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
        start_new_session=True,
    ) as process:
        reader = threading.Thread(target=_tee, args=(process.stdout, log))
        reader.start()
        try:
            return process.wait(timeout)
        except subprocess.TimeoutExpired:
            return None
        finally:
            # A server that stayed would hold the GPU's memory through the next benchmark.
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            reader.join()
