"""`python -m bench`, on programs that stand in for the built ones, and the manual's pictures."""

import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
from built import ROOT

sys.path.append(str(ROOT))

from bench.harness import report
from bench.plots import measurements, pictures
from bench.plots.redraw import redraw
from bench.runner import catalog, results
from bench.runner.series import Series

EXPERTS = "bench/experts_bench"


@pytest.fixture
def bench(tmp_path):
    def call(*words):
        folders = [f"--{name}={tmp_path / name}" for name in ("build", "results", "scratch")]
        command = [sys.executable, "-m", "bench", *words, *folders]
        return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)

    return call


@pytest.fixture
def install(tmp_path):
    def call(program, script):
        file = tmp_path / "build" / program
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"#!/bin/sh\n{script}\n")
        file.chmod(0o755)

    return call


def test_the_list_has_every_benchmark(bench):
    mains = [f for f in ROOT.glob("bench/*/*.py") if "\ndef main() ->" in f.read_text()]
    modules = {".".join(file.relative_to(ROOT).with_suffix("").parts) for file in mains}
    assert {one.module for one in catalog.BENCHMARKS} == modules
    done = bench("list")
    assert done.returncode == 0
    assert [one.name for one in catalog.BENCHMARKS if f"  {one.name} " not in done.stdout] == []


def test_a_run_is_saved_with_its_commit_and_machine(bench, install, tmp_path):
    install(EXPERTS, "echo a table")
    done = bench("expert-eviction", "--commit=abc")
    assert done.returncode == 0 and "a table" in done.stdout
    [result] = results.read_all(tmp_path / "results")
    assert (result.outcome, result.commit) == ("passed", "abc")
    assert result.machine["cores"] > 0 and result.figures[0]["met"]
    assert "a table" in (tmp_path / "results/expert-eviction/output.txt").read_text()
    assert list((tmp_path / "scratch").iterdir()) == []


def test_it_goes_on_after_a_failure_and_counts(bench, install):
    install("tools/pagerctl/pagerctl", "exit 2")
    install(EXPERTS, "exit 1")
    done = bench("plan-scaling", "daemon-joins", "expert-eviction")
    assert done.returncode == 1
    assert "pagerd is not built" in done.stdout
    assert "0 passed, 1 missed a target, 1 failed, 0 not finished, 1 skipped" in done.stdout


def test_skips_fail_a_run_only_if_nothing_else_ran(bench, install):
    assert bench("expert-eviction", "daemon-joins").returncode == 1
    install(EXPERTS, "")
    assert bench("expert-eviction", "daemon-joins").returncode == 0


def test_the_time_limit_ends_a_benchmark_with_its_children(bench, install, tmp_path):
    install(EXPERTS, "exec sleep 100")
    install("tools/pagerd/pagerd", "")
    start = time.monotonic()
    done = bench("expert-eviction", "daemon-joins", "--time-limit=1")
    assert time.monotonic() - start < 60  # A child that lived would hold the output open.
    assert done.returncode == 1 and "2 not finished" in done.stdout
    assert [one.outcome for one in results.read_all(tmp_path / "results")] == ["not finished"]


def test_resuming_keeps_a_miss_of_the_same_commit_only(bench, install):
    install(EXPERTS, "exit 1")
    bench("expert-eviction", "--commit=a")
    install(EXPERTS, "")
    assert "1 missed a target" in bench("expert-eviction", "--commit=a", "--resume").stdout
    assert "1 passed" in bench("expert-eviction", "--commit=b", "--resume").stdout


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["lama"], "no benchmark is named lama"),
        (["c-abi", "--only", "pins"], "It has: calls, steps"),
        (["all", "--steps=2"], "one benchmark at a time"),
        (["comfyui", "--comfyui=absent"], "absent does not exist"),
    ],
)
def test_mistakes_are_refused(bench, words, message):
    done = bench(*words)
    assert done.returncode == 2 and message in done.stderr


def test_a_part_that_lacks_its_package_is_skipped_alone(install, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(ROOT)
    install(EXPERTS, "")
    parts = {"able": ["pytest"], "unable": ["no-such-package"]}
    series = Series(tmp_path / "build", tmp_path / "scratch", tmp_path / "results", "a")
    series.run(catalog.Benchmark("two", "bench.experts.eviction", "", parts))
    assert series.close() == 0
    assert "not installed: no-such-package" in capsys.readouterr().out
    assert results.read(tmp_path / "results/two").parts == ["able"]


def test_different_bits_are_a_failure_and_no_mere_miss():
    figures = report.Report()
    figures("a ratio", 2, "at most", 1)
    assert figures.close() == report.MISSED
    figures.require_equal_bits(False, "here")
    assert figures.close() == report.FAILED


def test_the_pictures_are_those_of_the_measurements():
    drawn = pictures.draw_all(measurements.read())
    assert [
        name for name, text in drawn.items() if (ROOT / "docs" / name).read_text() != text
    ] == []


@pytest.fixture
def race(tmp_path, monkeypatch):
    """Makes a result of the race by way of a report, as a real run does."""

    def call(commit, contestant, seconds, cases=None, outcome="passed"):
        records = tmp_path / "records"
        records.write_text("")
        monkeypatch.setenv(report.RECORDS_VARIABLE, str(records))
        for case in cases or measurements.read()["race"].seconds:
            report.Report().time(case, contestant, seconds)
        result = results.Result("race", [], outcome, commit=commit, machine={"gpu": "NVIDIA L4"})
        result.take_records(records)
        return result

    return call


def test_redrawing_joins_the_good_runs_of_the_newest_commit(race, tmp_path):
    file = Path(shutil.copy(measurements.FILE, tmp_path))
    runs = [race("old", "mmgp", 1), race("new", "libpager", 0.04), race("new", "accelerate", 0.5)]
    redraw([*runs, race("new", "libpager", 9, outcome="failed")], tmp_path, file)
    saved = json.loads(file.read_text())
    assert saved["race"]["seconds"]["50%, 1 token"] == {"libpager": 0.04, "accelerate": 0.5}
    assert measurements.read(file)["comfyui"] == measurements.read()["comfyui"]
    picture = (tmp_path / "results.svg").read_text()
    assert ">25.0<" in picture and ", L4;" in picture


def test_nothing_is_redrawn_from_a_run_that_lacks_a_case(race, tmp_path):
    file = Path(shutil.copy(measurements.FILE, tmp_path))
    with pytest.raises(LookupError, match="25%, 1 token"):
        redraw([race("new", "libpager", 1, cases=["50%, 1 token"])], tmp_path, file)
    assert file.read_text() == measurements.FILE.read_text()
    assert list(tmp_path.glob("*.svg")) == []
