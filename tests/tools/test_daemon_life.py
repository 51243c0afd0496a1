"""A daemon that starts, is hung up on, loses its log, has many clients, and ends."""

import fcntl
import os
import resource
import signal
import socket
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest
from daemon import (
    COMPANY,
    FILE,
    HELLO,
    NOTE,
    OPEN,
    PATIENCE,
    REFUSAL,
    await_listening,
    connect,
    header,
    hello,
    next_grant,
    note,
    read_line,
    slot,
    until,
)

MIB = 1 << 20
POOL = 5 * MIB


def make_it_log(site):
    with connect(site, header(HELLO, version=99)) as connection:
        assert connection.recv(4096).startswith(header(REFUSAL))


def test_a_hang_up_ends_it_except_under_nohup(site):
    daemon = site.launch_daemon(prefix=["env", "--default-signal=HUP"])  # We may be under nohup.
    await_listening(daemon)
    daemon.send_signal(signal.SIGHUP)
    assert daemon.wait(PATIENCE) == 0
    daemon = site.launch_daemon(prefix=["nohup"], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    await_listening(daemon)
    daemon.send_signal(signal.SIGHUP)
    assert site.status()["clients"] == []  # It would have taken the signal first.
    daemon.terminate()
    assert daemon.wait(PATIENCE) == 0


def test_it_outlives_the_reader_of_its_log(site):
    site.start_daemon(POOL)
    site.daemon.stderr.close()
    make_it_log(site)
    assert site.status()["clients"] == []


def test_a_log_that_nobody_reads_holds_no_client_up(site):
    site.start_daemon(POOL)
    fcntl.fcntl(site.daemon.stderr, fcntl.F_SETPIPE_SZ, 4096)
    for _ in range(100):
        make_it_log(site)


def test_started_without_standard_streams_it_logs_into_no_file_or_socket(site):
    daemon = site.launch_daemon(prefix=["sh", "-c", 'exec "$0" <&- >&- 2>&-'])
    until(lambda: site.control("status").returncode == 0)
    make_it_log(site)
    assert {os.readlink(f"/proc/{daemon.pid}/fd/{stream}") for stream in range(3)} == {"/dev/null"}


def test_it_leaves_its_successors_socket(site):
    site.start_daemon(POOL)
    old = site.daemon
    os.unlink(site.socket)
    site.start_daemon(POOL)
    old.terminate()
    assert old.wait(PATIENCE) == 0
    assert site.status()["clients"] == []


@pytest.mark.parametrize("holds_lock", [True, False])
def test_it_waits_for_a_killed_daemon_to_let_go(site, holds_lock):
    """The test plays one whose descriptors the kernel has yet to close."""
    with (
        socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as dying,
        open(site.socket + ".lock", "w") as lock,
    ):
        dying.settimeout(PATIENCE)
        dying.bind(site.socket)
        dying.listen()
        if holds_lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
        daemon = site.launch_daemon()
        for _ in range(2):  # So it has found the path taken, and has not given up.
            dying.accept()[0].close()
    await_listening(daemon)
    assert site.status()["clients"] == []


def test_a_program_opens_a_model_at_once_after_the_daemon_has_ended_and_joins_the_next(site):
    whole = site.client("alone", PAGER_SOCKET="none").do("open", "step").device_bytes
    site.start_daemon(POOL)
    client = site.client("chat")
    client.do("look")
    site.daemon.terminate()
    assert "the daemon has gone" in read_line(client.process.stderr)
    assert client.do("open", "step").device_bytes == whole
    site.start_daemon(POOL)
    client.do("run")
    site.await_client("chat", budget_bytes=POOL, charged_bytes=POOL)
    assert client.do("step").device_bytes <= POOL
    assert client.finish() == ""


def test_without_a_new_daemon_a_program_grows_to_its_budget_or_to_the_free_memory(site):
    site.start_daemon(POOL)
    modest, boundless = site.client("modest", "7MiB"), site.client("boundless", "100000GiB")
    for client in modest, boundless:
        assert client.do("open", "step").budget_bytes <= POOL
    [device] = site.status()["devices"]
    site.kill_daemon()
    until(lambda: modest.do("step").budget_bytes == 7 * MIB)
    until(lambda: boundless.do("step").budget_bytes > 7 * MIB)
    assert boundless.do("step").budget_bytes < device["total_bytes"]


@pytest.fixture
def crowd():
    """Closes the connections that are entered into it."""
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    if limits[1] < 1000:
        pytest.skip("this machine allows too few descriptors")
    with ExitStack() as stack:
        yield stack


def test_each_of_many_clients_gets_a_spare_working_set_at_once_and_then_its_share(site, crowd):
    site.start_daemon(150 * MIB)
    connections = []
    for number in range(150):
        message = hello(b"%d" % number, floor=MIB, wanted=MIB)
        connections.append(crowd.enter_context(connect(site, message, slot())))
        if number == 0:
            site.await_client("0", budget_bytes=MIB)  # A new daemon first waits for old clients.
        else:
            assert next_grant(connections[-1]).bytes == MIB
    late = crowd.enter_context(connect(site, hello(floor=MIB), slot()))
    while not (grant := next_grant(late)).answers:
        assert grant.bytes == 0
    assert (grant.bytes, grant.attainable) == (0, 0)
    connections[0].close()
    assert next_grant(late).bytes == MIB


def test_a_client_that_opens_a_model_makes_only_a_few_others_answer(site, crowd):
    site.start_daemon(POOL)
    connections = [crowd.enter_context(connect(site, hello(), slot())) for _ in range(40)]
    for connection in connections:
        with open(site.model) as file:
            socket.send_fds(connection, [note(FILE)], [file.fileno()])
        connection.send(note(OPEN, page=2, size=4096))
        while not connection.recv(4096).startswith(header(NOTE)):
            pass
    site.kill_daemon()
    asked = [list(iter(lambda one=one: one.recv(4096), b"")) for one in connections]
    assert note(COMPANY) in asked[0]
    assert note(COMPANY) not in asked[20]


def test_it_keeps_no_descriptor_of_a_model(site):
    """One would keep the program's lease on the file alive."""
    site.start_daemon(POOL)
    clients = [site.client(name, model=site.model) for name in ("first", "second")]
    for client in clients:
        client.do("open", "run")
    until(lambda: site.clients()["second"]["shared_bytes"] > 0)
    site.daemon.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, site.daemon.pid, os.WSTOPPED)
    held = {os.readlink(path) for path in Path(f"/proc/{site.daemon.pid}/fd").iterdir()}
    assert any(name.startswith("socket:") for name in held)
    assert str(site.model) not in held
