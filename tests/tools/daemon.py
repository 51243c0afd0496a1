"""A daemon and its clients as real processes, and a client that speaks the protocol by hand."""

import contextlib
import ctypes
import fcntl
import json
import os
import select
import shutil
import socket
import struct
import subprocess
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import pytest

PATIENCE = int(os.environ.get("PAGER_TEST_PATIENCE", 60))  # Only a broken test waits this long.
MAGIC, VERSION = 0x72676170, 2
REFUSAL, HELLO, NEED, GRANT, COMMAND, ANSWER, NOTE = range(7)
FILE, OPEN, WISH, GIVE, DROP, SETTLED, CLOSE, COMPANY, ALONE, OFFER, RECALL, READY = range(12)
STATUS, SET, RELEASE = range(3)
SLOT_BYTES = 7 * 8 + 32 * 15 * 8

# A Python that was built for old systems, as conda's is, lacks these.
LIBC = ctypes.CDLL(None, use_errno=True)
MFD_CLOEXEC, MFD_ALLOW_SEALING, F_ADD_SEALS, F_SEAL_SHRINK, SYS_PIDFD_OPEN = 1, 2, 1033, 2, 434


def opened(descriptor):
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return descriptor


def watch_this_process():
    return opened(LIBC.syscall(SYS_PIDFD_OPEN, os.getpid(), 0))


def until(look):
    """Looks until the answer is true, and returns it."""
    deadline = time.monotonic() + PATIENCE
    while not (answer := look()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return answer


def read_line(stream):
    assert select.select([stream], [], [], PATIENCE)[0], "no answer"
    return stream.readline().decode()


def await_listening(daemon):
    line = read_line(daemon.stderr)
    assert line.startswith("pagerd: listening at"), line


class Stats(NamedTuple):
    device_bytes: int
    budget_bytes: int
    uploaded_bytes: int


class Client:
    """tests/share/client.cc, or another program that answers each line with one."""

    def __init__(self, command, environment):
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        self.process = subprocess.Popen(command, env=environment, bufsize=0, **pipes)

    def tell(self, line):
        self.process.stdin.write(f"{line}\n".encode())

    def ask(self, line):
        self.tell(line)
        return read_line(self.process.stdout).strip()

    def do(self, *lines):
        for line in lines:
            word, *numbers = self.ask(line).split() or ["nothing"]
            assert word == "ok", (word, *numbers, self.process.poll())
        return Stats(*map(int, numbers))

    def finish(self):
        """Returns its warnings."""
        _, errors = self.process.communicate(timeout=PATIENCE)
        assert self.process.returncode == 0, errors
        return errors.decode()


class Site:
    def __init__(self, build, folder, model):
        self.build, self.folder, self.model = build, folder, model
        self.socket = str(folder / "s")
        self.environment = os.environ | {
            "PAGER_SOCKET": self.socket,
            "XDG_CONFIG_HOME": str(folder),
            "LD_LIBRARY_PATH": f"{build}/tests/sim",
            "PAGER_SIM_GRANULARITY": "4k",
        }
        self.processes = []

    def launch_daemon(self, *flags, prefix=(), **pipes):
        command = [*prefix, self.build / "tools/pagerd/pagerd", *map(str, flags)]
        self.processes.append(
            subprocess.Popen(
                command, env=self.environment, stderr=subprocess.PIPE, bufsize=0, **pipes
            )
        )
        return self.processes[-1]

    def start_daemon(self, budget, *flags, idle_after="200ms", rules=()):
        config = self.folder / "rules.json"
        config.write_text(json.dumps({"idle_after": idle_after, "clients": list(rules)}))
        self.daemon = self.launch_daemon("--budget", budget, "--config", config, *flags)
        await_listening(self.daemon)

    def kill_daemon(self):
        self.daemon.kill()
        self.daemon.wait()

    def start(self, name, command, **variables):
        client = Client(command, self.environment | {"PAGER_NAME": name} | variables)
        self.processes.append(client.process)
        return client

    def client(self, name, *arguments, prefix=(), model=None, **variables):
        """With a model of its own, unless one is named."""
        model = model or shutil.copy(self.model, self.folder / f"{len(self.processes)}.safetensors")
        command = [*prefix, self.build / "tests/share/client", model, *arguments]
        return self.start(name, command, **variables)

    def control(self, *arguments):
        command = [self.build / "tools/pagerctl/pagerctl", *map(str, arguments)]
        return subprocess.run(command, env=self.environment, capture_output=True, text=True)

    def status(self):
        result = self.control("status", "--json")
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    def clients(self):
        return {client["name"]: client for client in self.status()["clients"]}

    def await_client(self, name, **values):
        until(lambda: values.items() <= self.clients().get(name, {}).items())

    def close(self):
        for process in self.processes:
            process.kill()
            process.wait()
            for pipe in process.stdin, process.stdout, process.stderr:
                if pipe:
                    pipe.close()


def header(kind, version=VERSION):
    return struct.pack("<IIQ", MAGIC, version, kind)


def need(number=1, obeyed=0, floor=0, wanted=0, bound=0, busy=1, free=2**30, total=2**30):
    return header(NEED) + struct.pack(
        "<8Q", number, obeyed, floor, wanted, bound, busy, free, total
    )


def hello(name=b"by hand", device=b"host", **needs):
    return header(HELLO) + struct.pack("<64s64sQq", name, device, 0, 0) + need(**needs)


def note(verb, model=1, page=0, frame=0, size=0, layout=b""):
    return header(NOTE) + struct.pack("<5Q16s", verb, model, page, frame, size, layout)


def order(verb, client=b""):
    return header(COMMAND) + struct.pack("<Q64s80x", verb, client)


class Grant(NamedTuple):
    number: int
    answers: int
    bytes: int
    given: int
    target: int
    attainable: int


def next_grant(connection):
    message = connection.recv(4096)
    assert message.startswith(header(GRANT)), message
    return Grant(*struct.unpack_from("<6Q", message, 16))


def answers_until_closed(connection, *messages):
    """Sends the messages, unless the daemon has closed already."""
    with contextlib.suppress(ConnectionError):
        for message in messages:
            connection.send(message)
    answers = []
    while True:
        try:
            answers.append(connection.recv(4096))
        except ConnectionResetError:  # It comes before the daemon's last words.
            continue
        if not answers[-1]:
            return answers[:-1]


def slot(content=b"", size=SLOT_BYTES, seals=F_SEAL_SHRINK):
    memory = opened(LIBC.memfd_create(b"slot", MFD_CLOEXEC | MFD_ALLOW_SEALING))
    os.write(memory, content.ljust(size, b"\0"))
    fcntl.fcntl(memory, F_ADD_SEALS, seals)
    return memory


def connect(site, message=None, *descriptors):
    connection = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    connection.settimeout(PATIENCE)
    connection.connect(site.socket)
    if message is not None:
        socket.send_fds(connection, [message], descriptors)
    for descriptor in descriptors:
        os.close(descriptor)
    return connection


@pytest.fixture
def site(build, longer_model):
    """For a daemon and its clients. A socket's path must be short."""
    with tempfile.TemporaryDirectory(prefix="pagerd-", dir="/tmp") as folder:
        made = Site(build, Path(folder), longer_model)
        yield made
        made.close()
