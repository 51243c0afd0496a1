"""JSON over HTTP, with a server that a benchmark has started on this machine."""

import json
import socket
import urllib.request
from typing import Any

HOST = "127.0.0.1"
_WITHOUT_PROXY = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def free_port() -> int:
    with socket.create_server((HOST, 0)) as probe:
        return int(probe.getsockname()[1])


def ask(port: int, path: str, body: object = None, timeout: float | None = None) -> Any:
    data = None if body is None else json.dumps(body).encode()
    with _WITHOUT_PROXY.open(f"http://{HOST}:{port}{path}", data, timeout) as answer:
        return json.loads(answer.read() or "null")
