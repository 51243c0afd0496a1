import json
import os
import pty
import re
import subprocess
from pathlib import Path

import pytest

SECONDS = 1 if os.environ.get("QUICK") else 10


def test_a_model_is_inspected_planned_and_run(windows, model, tmp_path):
    assert "62 tensors" in windows.pagerctl("inspect", model).stdout
    page = tmp_path / "pl\u00e4ne \u8ba1\u5212.html"
    plan = windows.answer("plan", model, "--vram", "50%", "--device", "host", "--html", page)
    assert plan["streamed_bytes_per_step"] > 0
    assert model.name in page.read_text(encoding="utf-8")
    assert windows.answer("run", model, "--budget", "50%")["mismatches"] == 0


def test_quotes_blanks_and_a_last_backslash_in_a_batch_file(windows, model, tmp_path):
    folder, caches = tmp_path / "My Models", tmp_path / "my caches"
    folder.mkdir()
    model.rename(folder / "model.safetensors")
    pagerctl = f'"{windows.path(windows.pagerctl_exe)}"'
    lines = [
        f'set XDG_CACHE_HOME="{windows.path(caches)}" ',
        f'{pagerctl} pack "{windows.path(folder)}\\" --json',
    ]
    script = tmp_path / "pack.bat"
    script.write_text("".join(f"@{line}\n" for line in lines), newline="\r\n")
    assert json.loads(windows.run("cmd", "/c", script).stdout)
    assert any((caches / "libpager").iterdir())


def test_a_missing_file_is_named_as_it_was_typed(windows, tmp_path):
    path = tmp_path / "\u6ca1\u6709.gguf"
    assert windows.path(path) in windows.pagerctl("inspect", path, status=2).stderr


@pytest.mark.parametrize(
    ("device", "profile"),
    [("host", ""), ("cuda", "wddm"), ("cuda", "vgpu"), ("hip", "rocm_wddm")],
)
def test_stress(windows, gpu, device, profile):
    arguments = ["--device", device, "--budget", "4MiB", "--seconds", SECONDS]
    report = windows.answer("stress", *arguments, PAGER_SIM_PROFILE=profile)
    assert report["device"].startswith(device)
    assert report["reads"] > 0


def test_doctor_names_the_driver_and_what_windows_allows(windows, gpu, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cuda = windows.answer("doctor", PAGER_SIM_PROFILE="wddm")["backends"][0]
    assert cuda["library"].lower().endswith("\\system32\\nvcuda.dll")
    assert cuda["devices"][0]["wddm"]["margin_bytes"] > 0


def test_a_driver_on_the_path_is_not_loaded(windows):
    done = windows.pagerctl("stress", "--device", "cuda", "--seconds", 1, status=2)
    assert "nvcuda.dll" in done.stderr


@pytest.mark.parametrize("command", [["exec", "--budget", "1GiB", "--", "cmd"], ["status"]])
def test_the_shims_and_the_daemons_commands_say_that_they_are_for_linux(windows, command):
    assert "Linux only" in windows.pagerctl(*command, status=2).stderr


def test_progress_is_shown_in_a_console_and_not_in_a_pipe(windows, model):
    arguments = ["run", windows.path(model), "--device", "host", "--budget", "50%"]
    ours, theirs = pty.openpty()
    command = ["wine", windows.pagerctl_exe, *arguments]
    with subprocess.Popen(
        command, stdin=theirs, stdout=theirs, stderr=theirs, env=windows.environment()
    ) as process:
        os.close(theirs)
        shown = b""
        with open(ours, "rb", buffering=0) as console:
            try:
                while part := console.read(4096):
                    shown += part
            except OSError:  # Which is how it ends.
                pass
    assert process.returncode == 0
    # Wine moves the cursor where there is a space.
    assert b"measuringthelink" in re.sub(rb"\x1b\[\??\d*[A-Za-z]| ", b"", shown)
    assert windows.pagerctl(*arguments).stderr == ""


def test_caches_move_between_the_systems(windows, model, tmp_path):
    linux_pagerctl = Path(os.environ.get("PAGERCTL", ""))
    if not linux_pagerctl.is_file():
        pytest.skip("PAGERCTL does not name a pagerctl for Linux")

    def on_linux(*arguments):
        environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path), "PAGER_PACKING": "always"}
        command = [linux_pagerctl, *arguments, "--json"]
        return json.loads(subprocess.check_output(command, env=environment))

    def on_windows(*arguments):
        return windows.answer(
            *arguments, XDG_CACHE_HOME=windows.path(tmp_path), PAGER_PACKING="always"
        )

    for writer, reader in (on_linux, on_windows), (on_windows, on_linux):
        writer("pack", model)
        assert reader("cache", "--prune")["removed"] == []
        assert len(reader("cache", "--remove", model)["removed"]) == 1
