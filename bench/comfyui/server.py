"""Workflows, and a real ComfyUI server on loopback to run them."""

import contextlib
import os
import subprocess
import sys
import time
import urllib.error
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from bench.harness import loopback

PACKAGE = Path(__file__).resolve().parents[2] / "integrations/comfyui"
_POLL_SECONDS = 0.1
_START_SECONDS = 300


class Output(list[Any]):
    """One output of a node, as a link to it. Called with a number, it gives another of them."""

    def __call__(self, index: int) -> "Output":
        return Output([self[0], index])


class Workflow:
    def __init__(self) -> None:
        self.prompt: dict[str, Any] = {}

    def add(self, kind: str, **inputs: Any) -> Output:
        name = str(len(self.prompt))
        self.prompt[name] = {"class_type": kind, "inputs": inputs}
        return Output([name, 0])


class WorkflowError(Exception):
    """What ComfyUI would show its user."""


class Run(NamedTuple):
    seconds: float
    digest: str
    private_bytes: int


class Server:
    def __init__(self, process: "subprocess.Popen[bytes]", port: int, log: Path) -> None:
        self._process, self._port, self.log = process, port, log

    def ask(self, path: str, body: object = None) -> Any:
        if self._process.poll() is not None:
            raise WorkflowError(f"the server has ended:\n{self.log.read_text()[-3000:]}")
        try:
            return loopback.ask(self._port, path, body)
        except urllib.error.HTTPError as error:
            raise WorkflowError(error.read().decode()) from None

    def await_start(self) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while time.monotonic() < deadline:
            with contextlib.suppress(urllib.error.URLError):
                self.ask("/system_stats")
                return
            time.sleep(_POLL_SECONDS)
        raise WorkflowError(f"the server did not start in {_START_SECONDS} s: see {self.log}")

    def run(self, workflow: Workflow) -> Run:
        """It must end in one Digest node. The time is the server's own."""
        job = self.ask("/prompt", {"prompt": workflow.prompt})["prompt_id"]
        while not (history := self.ask(f"/history/{job}")):
            time.sleep(_POLL_SECONDS)
        events = dict(history[job]["status"]["messages"])
        if failure := events.get("execution_error"):
            raise WorkflowError("".join([*failure["traceback"], failure["exception_message"]]))
        start, end = (events[f"execution_{name}"]["timestamp"] for name in ("start", "success"))
        [output] = history[job]["outputs"].values()
        return Run((end - start) / 1000, output["digest"][0], output["private_bytes"][0])


def add_nodes(base: Path) -> None:
    """Makes `base` a base directory with libpager's package and the benchmark's nodes."""
    (base / "custom_nodes").mkdir(parents=True, exist_ok=True)
    for source in (PACKAGE, Path(__file__).resolve().with_name("benchmark_nodes.py")):
        link = base / "custom_nodes" / ("libpager-nodes" if source.is_dir() else source.name)
        link.unlink(missing_ok=True)
        link.symlink_to(source)


@contextlib.contextmanager
def serving(
    comfyui: Path, base: Path, log: Path, flags: Sequence[str] = (), **variables: str
) -> Iterator[Server]:
    port = loopback.free_port()
    options = {
        "--listen": loopback.HOST,
        "--port": port,
        "--base-directory": base,
        "--front-end-root": base,
        "--database-url": "sqlite:///:memory:",
    }
    command = [sys.executable, str(comfyui / "main.py"), "--disable-api-nodes", *flags]
    command += [str(part) for pair in options.items() for part in pair]
    with log.open("w") as output:
        environment = os.environ | {"HF_HUB_OFFLINE": "1"} | variables
        process = subprocess.Popen(command, stdout=output, stderr=output, env=environment)
    try:
        server = Server(process, port, log)
        server.await_start()
        yield server
    finally:
        process.kill()
        process.wait()
