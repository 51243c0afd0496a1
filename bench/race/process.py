"""Runs a contestant in a process of its own, so that its patches, leaks and crashes stay there."""

import faulthandler
import multiprocessing
import time
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from typing import Any

import torch
from transformers.utils import logging

from bench.race.course import Course
from bench.race.results import Failure, Record, guarded

Entrant = Callable[[Course], Iterator[Record]]


def run_apart(
    name: str, entrant: Entrant, course: Course, timeout: float, start_method: str
) -> Iterator[Record]:
    """Gives its records as they come, and returns once it has left the device."""
    context: Any = multiprocessing.get_context(start_method)
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=_run, args=(name, entrant, course, sender))
    deadline = time.monotonic() + timeout
    process.start()
    sender.close()
    try:
        while receiver.poll(max(0, deadline - time.monotonic())):
            record = receiver.recv()
            if record is None:
                return
            yield record
        yield Failure(name, f"not finished after {timeout:g} s")
    except EOFError:
        process.join()
        yield Failure(name, f"its process ended with status {process.exitcode}")
    finally:
        process.kill()
        process.join()


def _run(name: str, entrant: Entrant, course: Course, sender: Connection) -> None:
    faulthandler.enable()
    logging.disable_progress_bar()
    with torch.no_grad():
        for record in guarded(name, entrant(course)):
            sender.send(record)
    sender.send(None)
