"""Runs programs as someone would who has an installation, and no checkout."""

import json
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
HINTS = ("LD_LIBRARY_PATH", "LD_PRELOAD", "PYTHONPATH")


def call(*command, cwd="/", **variables):
    environment = {name: value for name, value in os.environ.items() if name not in HINTS}
    environment |= {"PAGER_SOCKET": "none"} | {
        name: str(value) for name, value in variables.items()
    }
    done = subprocess.run(
        list(map(str, command)), cwd=cwd, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def project_version(build):
    return json.loads((build / "meson-info/intro-projectinfo.json").read_text())["version"]


def simulated_gpu(build):
    folders = (f"{build}/tests/{name}" for name in ["sim", "hip", "nvml"])
    return {"LD_LIBRARY_PATH": ":".join(folders), "PAGER_SIM_GRANULARITY": "4k"}


def cuda_program():
    """It allocates, and prints the size of its card."""
    return [sys.executable, ROOT / "tests/release/cuda_program.py"]


def check_tools(folder, build, model):
    """The installed commands page a model, and hold a program to a budget with their own shim."""
    for tool in "pagerctl", "pagerd":
        assert call(folder / tool, "--version").strip() == project_version(build)

    pagerctl = folder / "pagerctl"
    run = json.loads(call(pagerctl, "run", model, "--budget=25%", "--device=host", "--json"))
    assert run["mismatches"] == 0
    assert 0 < run["peak_device_bytes"] <= run["model_bytes"] / 4

    shim = call(pagerctl, "exec", "--", "printenv", "LD_PRELOAD").strip()
    assert Path(shim).resolve().is_relative_to(folder.parent.resolve())
    card = call(pagerctl, "exec", "--budget=64MiB", "--", *cuda_program(), **simulated_gpu(build))
    assert int(card) == 64 * 2**20
