"""pagerctl and the examples, as a user runs them, on the host device and on the simulated GPU."""

import json
import re
import shlex
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


@pytest.mark.parametrize("device", ["host", "cuda:0"])
def test_run_pages_within_the_budget_and_checks_every_tensor(run, small_model, device):
    result = run("run", small_model, "--budget", "25%", "--device", device, "--json")
    assert (result.returncode, result.stderr) == (0, "")
    report = json.loads(result.stdout)
    assert report["device"] == device
    assert report["budget_bytes"] == report["model_bytes"] // 4
    assert 0.9 * report["budget_bytes"] < report["peak_device_bytes"] <= report["budget_bytes"]
    assert 0.65 < report["streamed_bytes_per_step"] / report["model_bytes"] < 0.9
    assert report["mismatches"] == report["mapping_calls_per_step"] == 0
    assert report["step_seconds"] > 0 and report["floor_seconds"] > 0


def test_compute_is_a_lower_bound_of_the_step(run, small_model):
    result = run("run", small_model, "--budget=50%", "--compute=30ms", "--json", gpus=0)
    report = json.loads(result.stdout)
    assert min(report["step_seconds"], report["floor_seconds"]) >= 0.0299


def test_with_no_gpu_the_output_says_so(run, small_model):
    result = run("run", small_model, "--budget", "50%", "--steps", "1", gpus=0)
    assert re.match(r"device +host \(no GPU was found", result.stdout)
    assert "right in all 62 reads" in result.stdout


@pytest.mark.parametrize("device", ["host", "cuda"])
def test_a_small_budget_names_the_smallest_that_works(run, small_model, device):
    arguments = ("run", small_model, "--device", device, "--budget")
    result = run(*arguments, "1%")
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (1, "", 1)
    typed, exact = re.search(r"smallest that works is (\S+) \((\d+) bytes", result.stderr).groups()
    assert [run(*arguments, size).returncode for size in (typed, exact, int(exact) - 1)] == [
        0,
        0,
        1,
    ]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("run {folder}/absent --budget 1g", "absent"),
        ("run {folder}/cut.safetensors --budget 1g", "bytes"),
        ("run {folder}/notes.txt --budget 1g", "notes.txt"),
        ("run {model} --budget 1g --host-budget 5k", "the smallest is 1MiB"),
        ("run {model} --budget lots", "'lots' is not a size"),
        ("run {model} --budget 1g --device cuda:3", "cuda:3"),
        ("run {model} --budget 1g --device tpu", "'tpu' is not a device"),
        ("run {model} --budget 1g --compute soon", "'soon' is not a time"),
        ("run {model} --budget 1g --steps 0", "--steps"),
        ("run {model}", "--budget"),
        ("stress --misuse other", "--misuse"),
        ("stress --threads -1", "--threads"),
        ("walk", "walk"),
    ],
)
def test_bad_input_gets_one_line_and_status_2(run, small_model, tmp_path, arguments, cause):
    (tmp_path / "cut.safetensors").write_bytes(small_model.read_bytes()[:-64])
    (tmp_path / "notes.txt").write_text("These are not the weights of a model.\n")
    result = run(*arguments.format(folder=tmp_path, model=small_model).split())
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert cause in result.stderr


@pytest.mark.parametrize("command", ["run", "stress"])
def test_help_has_an_example(run, command):
    assert f"Example:\n  pagerctl {command} " in run(command, "--help").stdout


@pytest.mark.parametrize("mode", [{}, {"PAGER_CHECK": "1"}, {"PAGER_SYNC": "1"}])
@pytest.mark.parametrize("device", ["host", "cuda"])
def test_stress_passes(run, device, mode):
    result = run("stress", "--device", device, "--seed=5", "--operations=1500", "--json", **mode)
    assert (result.returncode, result.stderr) == (0, "")
    report = json.loads(result.stdout)
    assert (report["seed"], report["operations"] >= 1500) == (5, True)
    assert report["mismatches"] == report["budget_violations"] == report["leaked_bytes"] == 0


@pytest.mark.parametrize("device", ["host", "cuda"])
def test_an_early_unpin_is_caught_and_so_is_its_repeat(run, device):
    result = run("stress", "--device", device, "--operations=300", "--misuse=early-unpin", "--json")
    assert result.returncode == 1
    report = json.loads(result.stdout)
    assert 0 < report["mismatches"] <= report["reads"]
    assert "'" not in report["repeat"]  # cmd.exe would pass it on.
    assert f"To repeat it: {report['repeat']}" in result.stderr
    repeated = run(*shlex.split(report["repeat"])[1:], "--json")
    assert (repeated.returncode, json.loads(repeated.stdout)["seed"]) == (1, report["seed"])


def test_the_c_example_pages(run, small_model):
    result = run(small_model, program="examples/walk")
    total, peak = map(int, re.match(r"cuda:0: (\d+) bytes .* in (\d+)", result.stdout).groups())
    assert 0 < peak <= total / 4


def test_the_engine_example_gives_the_same_bits(build):
    result = subprocess.run([build / "examples/int8_engine", "5"], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    assert "5 of 5 paged runs gave the same bits" in result.stdout


def test_the_library_exports_its_header_and_nothing_else(build):
    headers = "".join(path.read_text() for path in ROOT.glob("include/pager/*.h"))
    declared = re.findall(r"PAGER_API [^(#]*?(\w+)\(", headers)
    listing = subprocess.check_output(
        ["nm", "-D", "--defined-only", build / "libpager/libpager.so"], text=True
    )
    exported = re.findall(r" [^A] (\w+)", listing)
    assert sorted(exported) == sorted(set(declared) - {"__attribute__", "__declspec"})


def test_weights_give_way_to_two_libraries_and_come_back(run):
    result = run(program="examples/shared_budget_demo")
    rows = re.findall(
        r"cache (\d+) MiB, weights (\d+) MiB, peak (\d+) MiB, sum (\S+)", result.stdout
    )
    caches, weights, peaks, sums = zip(*rows, strict=True)
    assert (result.returncode, caches) == (0, ("0", "16", "30", "0"))
    assert weights == ("32", "19", "5", "32")
    assert max(map(int, peaks)) == 36 and len(set(sums)) == 1


@pytest.mark.parametrize("device", ["host", "cuda:0"])
def test_run_keeps_to_a_host_budget_as_planned(run, small_model, device):
    budgets = (small_model, "--budget=25%", "--host-budget=40%", "--json")
    result = run("run", *budgets, f"--device={device}")
    assert result.returncode == 0, result.stderr
    report = json.loads(result.stdout)
    model = report["model_bytes"]
    assert report["mismatches"] == 0
    assert 0.3 * model < report["peak_host_bytes"] <= report["host_budget_bytes"] <= 0.4 * model
    planned = json.loads(run("plan", *budgets, "--device=host").stdout)["disk_bytes_per_step"]
    assert report["disk_bytes_per_step"] == pytest.approx(planned, abs=0.08 * model)
    assert report["floor_seconds"] >= 0.34 * model / report["disk_bytes_per_second"]


def test_a_model_that_fits_in_ram_needs_no_disk(run, small_model):
    report = json.loads(run("run", small_model, "--budget=25%", "--json").stdout)
    assert (report["disk_bytes_per_step"], report["disk_bytes_per_second"]) == (0, None)
    assert report["model_bytes"] <= report["peak_host_bytes"] <= report["host_budget_bytes"]
