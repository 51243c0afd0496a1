"""What holds for all of pagerctl's commands."""

import os
import re
import subprocess

import pytest
from manual import ROOT
from model_files import answer, pagerctl, refusal, write_llama, write_pipeline

STRESS = ["stress", "--device=host", "--threads=1", "--models=1", "--budget=1MiB"]


@pytest.mark.parametrize("arguments", [[], ["--json"], ["--help"]])
def test_a_result_that_cannot_be_written_is_a_failure(build, small_model, arguments):
    command = [build / "tools/pagerctl/pagerctl", "inspect", small_model, *arguments]
    with open("/dev/full", "w") as full:
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 2
    assert "cannot write" in done.stderr


def test_a_mistyped_command_gets_the_list_of_commands():
    message = refusal("plna", "model.safetensors")
    assert "'plna' is not one of the commands: cache, doctor, exec, inspect, pack, plan," in message


def test_leading_zeros_leave_a_number_decimal():
    repeat = answer(*STRESS, "--seed=010", "--operations=011", "--streams=08")["repeat"]
    assert "--seed 10 --operations 11 --threads 1 --streams 8 " in repeat


def test_stress_cannot_pass_by_running_for_no_time():
    assert "--seconds" in refusal(*STRESS, "--seconds=nan")


def test_a_missing_temporary_folder_is_not_a_failed_check(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path / "absent"))
    message = refusal(*STRESS, "--operations=1")
    assert "absent" in message
    assert "TMPDIR" in message


def test_an_empty_path_is_not_the_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(write_pipeline(tmp_path))
    assert "cannot open" in refusal("inspect", "")


def test_a_page_does_not_replace_the_config(tmp_path):
    config = write_llama(tmp_path) / "config.json"
    before = config.read_text()
    assert "config.json" in refusal("plan", tmp_path, "--budget=1GiB", "--html", config)
    assert config.read_text() == before


def test_pack_passes_on_the_warnings_of_a_model(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    file = write_llama(tmp_path, width=16) / "model.safetensors"
    os.truncate(file, file.stat().st_size + 2)
    assert "2 bytes after its last tensor" in pagerctl("pack", file).stderr


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_broken_json_is_placed_by_its_line(tmp_path, encoding):
    (tmp_path / "model_index.json").write_text('{\n  "a": 1\n  "b": 2\n}\n', encoding)
    assert "at line 3" in refusal("inspect", tmp_path)


def test_a_name_on_the_hub_is_told_from_a_missing_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "models").mkdir()
    assert "`hf download openai-community/gpt2`" in refusal("inspect", "openai-community/gpt2")
    for path in "models/gpt2", "gpt2", "gpt2/", "/no-gpt2", "a/b/c":
        assert "hf download" not in refusal("inspect", path)


def test_only_a_variable_that_the_manual_lacks_is_warned_of(small_model, monkeypatch, tmp_path):
    manual = (ROOT / "docs/reference/options.md").read_text()
    for name in set(re.findall(r"`(PAGER_[A-Z_]+)", manual)) - set(os.environ):
        monkeypatch.setenv(name, " ")  # Their readers take a blank for no value.
    monkeypatch.setenv("PAGER_TRACE", str(tmp_path / "trace.json"))
    monkeypatch.setenv("PAGER_" + "HOST_BUGDET", "1GiB")
    log = pagerctl("run", small_model, "--budget=50%", "--steps=1", "--device=host").stderr
    warned = re.findall(r"PAGER_(\w+) is set, but libpager has no variable", log)
    assert sorted(warned) == ["BUDGET_AUTO", "HOST_BUGDET", "NO_PINNING"]  # Two are C's constants.


def test_a_budget_with_no_unit_is_asked_for_one(run, small_model):
    commands = [
        ["run", small_model, "--budget=8"],
        ["run", small_model, "--budget=50%", "--host-budget=8"],
        ["plan", small_model, "--budget=8"],
        ["plan", small_model, "--vram=8"],
        ["plan", small_model, "--budget=1GiB", "--ram=8"],
        ["exec", "--budget=8", "--", "true"],
        ["stress", "--budget=8"],
    ]
    for command in commands:
        done = run(*command)
        assert done.returncode != 0
        assert "give it a unit, as in 8GiB" in done.stderr + done.stdout, command


@pytest.mark.parametrize("option", ["--vram", "--ram", "--reserve", "--headroom"])
def test_a_size_as_nvidia_smi_prints_it_is_asked_for_its_unit(small_model, option):
    message = refusal("plan", small_model, "--vram=24GiB", f"{option}=12288")
    assert option in message and "as in 12288MiB" in message
