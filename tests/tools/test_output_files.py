"""No output destroys a file, and an interrupted command leaves none."""

import contextlib
import json
import os
import re
import subprocess
from pathlib import Path

import pytest
from model_files import blocks, pagerctl, refusal, write_safetensors

RUN = ["--budget=50%", "--steps=2", "--device=host"]
OTHERS = {
    "model.safetensors": b"\x02\x00\x00\x00\x00\x00\x00\x00{}",
    "index.html": b"<!DOCTYPE html>\n<html><title>Mine</title></html>",
    "config.json": b'[{"ph": "mine"}]',
    "notes": b"<",
}


@pytest.fixture
def model(tmp_path):
    return write_safetensors(tmp_path / "models/a.safetensors", blocks(2, 64))


@pytest.fixture
def start(build):
    def call(*arguments, pass_fds=(), **variables):
        command = [build / "tools/pagerctl/pagerctl", *map(str, arguments)]
        environment = os.environ | {name: str(value) for name, value in variables.items()}
        return subprocess.Popen(
            command, env=environment, stdout=subprocess.DEVNULL, pass_fds=pass_fds
        )

    return call


def processes_in(trace):
    return {event["pid"] for event in json.loads(trace) if event["ph"] == "X"}


@pytest.mark.parametrize("name", OTHERS)
def test_a_file_of_another_kind_is_not_overwritten(model, tmp_path, monkeypatch, name):
    other = tmp_path / name
    other.write_bytes(OTHERS[name])
    (tmp_path / "link").symlink_to(other)
    for path in other, tmp_path / "link":
        assert "not overwritten" in refusal("plan", model, "--budget=1m", "--html", path)
        monkeypatch.setenv("PAGER_TRACE", str(path))
        assert "not overwritten" in refusal("run", model, *RUN)
        monkeypatch.delenv("PAGER_TRACE")
    assert other.read_bytes() == OTHERS[name]


def test_a_page_replaces_a_page_or_an_empty_file(model, tmp_path):
    page = tmp_path / "page.html"
    page.touch()
    pagerctl("plan", model, "--budget=1m", "--html", page)
    first = page.read_text()
    page.chmod(0o600)
    pagerctl("plan", model, "--budget=2m", "--html", page)
    assert page.stat().st_mode & 0o777 == 0o600
    assert first != page.read_text()
    assert page.read_text().rstrip().endswith("</html>")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["models", "page.html"]


def test_a_trace_holds_the_processes_of_one_run(model, build, start, tmp_path):
    trace = tmp_path / "trace.json"
    for _ in range(2):
        alone = start("run", model, *RUN, PAGER_TRACE=trace)
        assert alone.wait() == 0
        assert processes_in(trace.read_text()) == {alone.pid}
    script = '"$@" & "$@" & wait; "$@"; true'
    command = ["sh", "-c", script, "sh", build / "tools/pagerctl/pagerctl", "run", model, *RUN]
    subprocess.run(command, env=os.environ | {"PAGER_TRACE": str(trace)}, capture_output=True)
    assert len(processes_in(trace.read_text()) - {alone.pid}) == 3


def test_a_trace_goes_into_a_pipe_from_several_processes(model, start):
    reading, writing = os.pipe()
    options = {"PAGER_TRACE": f"/dev/fd/{writing}", "pass_fds": [writing]}
    # It fills the pipe, and so cannot end before the second is waiting to join it.
    first = start("run", model, "--budget=50%", "--steps=200", "--device=host", **options)
    text = os.read(reading, 1)
    second = start("run", model, *RUN, **options)
    os.close(writing)
    locking = re.compile(rf"POSIX +ADVISORY +WRITE {second.pid} ")
    while second.poll() is None and not locking.search(Path("/proc/locks").read_text()):
        pass
    with open(reading, "rb") as pipe:
        text += pipe.read()
    assert (first.wait(), second.wait()) == (0, 0)
    assert processes_in(text) == {first.pid, second.pid}


def test_a_pipe_that_closes_ends_only_the_trace(model, start):
    reading, writing = os.pipe()
    options = {"PAGER_TRACE": f"/dev/fd/{writing}", "pass_fds": [writing]}
    run = start("run", model, "--budget=50%", "--steps=200", "--device=host", **options)
    os.close(writing)
    assert os.read(reading, 1) == b"["
    os.close(reading)
    assert run.wait() == 0


@pytest.fixture
def folder(tmp_path):
    """One in which a file needs no name."""
    path = tmp_path / "work"
    path.mkdir()
    try:
        os.close(os.open(path, os.O_TMPFILE | os.O_WRONLY))
    except OSError as error:
        pytest.skip(f"this file system has no O_TMPFILE: {error.strerror}")
    return path


def test_a_scratch_file_never_has_a_name_that_a_kill_could_leave(start, folder):
    os.utime(folder, ns=(0, 0))  # Any name that comes or goes sets the date.
    assert start("stress", "--seconds=0.1", "--device=host", TMPDIR=folder).wait() == 0
    assert folder.stat().st_mtime_ns == 0


@pytest.mark.parametrize("command", ["doctor", "stress", "pack"])
def test_a_killed_command_leaves_nothing(start, tmp_path, folder, command):
    large = write_safetensors(tmp_path / "large.safetensors", {"weight": [1 << 30]})
    arguments = {"doctor": ["--folder", folder], "stress": ["--seconds=60"], "pack": [large]}
    process = start(command, *arguments[command], TMPDIR=folder, XDG_CACHE_HOME=folder)

    def is_writing():
        descriptors = f"/proc/{process.pid}/fd"
        for name in os.listdir(descriptors):
            with contextlib.suppress(FileNotFoundError):
                path = f"{descriptors}/{name}"
                if os.readlink(path).startswith(str(folder)) and os.path.getsize(path) > 0:
                    return os.path.isfile(path)
        return False

    while not is_writing():
        assert process.poll() is None
    process.kill()
    process.wait()
    assert [path for path in folder.rglob("*") if path.is_file()] == []
