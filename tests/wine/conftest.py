"""Runs the programs for Windows from outside, under Wine. tools/test-windows sets that up."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


class Windows:
    def __init__(self, folder):
        self.folder = folder
        self.build = folder / "build"
        self.pagerctl_exe = self.build / "tools/pagerctl/pagerctl.exe"

    @staticmethod
    def path(path):
        return "Z:" + str(path).replace("/", "\\")

    def tool(self, name):
        return self.folder / f"gcc/bin/x86_64-w64-mingw32-{name}"

    def environment(self, **variables):
        drivers = [self.path(self.build / "tests" / name) for name in ("sim", "hip")]
        usual = {"PAGER_SIM_GRANULARITY": "4k", "WINEPATH": ";".join(drivers), "LC_ALL": "C.UTF-8"}
        return os.environ | usual | variables

    def run(self, program, *arguments, status=0, **variables):
        words = [self.path(one) if isinstance(one, Path) else str(one) for one in arguments]
        done = subprocess.run(
            ["wine", program, *words],
            env=self.environment(**variables),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            timeout=300,
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done

    def pagerctl(self, *arguments, **variables):
        return self.run(self.pagerctl_exe, *arguments, **variables)

    def answer(self, *arguments, **variables):
        return json.loads(self.pagerctl(*arguments, "--json", **variables).stdout)


@pytest.fixture(scope="session")
def windows():
    if "WINEPREFIX" not in os.environ:
        pytest.skip("these are for tools/test-windows to run")
    return Windows(Path(os.environ["WINEPREFIX"]).parent)


@pytest.fixture
def gpu(windows):
    """Puts the simulated GPU where a driver is, since libpager looks nowhere else."""
    system = Path(os.environ["WINEPREFIX"]) / "drive_c/windows/system32"
    drivers = {
        system / path.name: path
        for path in (
            windows.build / "tests/sim/nvcuda.dll",
            windows.build / "tests/hip/amdhip64_7.dll",
        )
    }
    for link, path in drivers.items():
        link.unlink(missing_ok=True)
        link.symlink_to(path)
    yield
    for link in drivers:
        link.unlink()


@pytest.fixture
def model(tmp_path):
    """At a path that is long, and has letters of several scripts."""
    path = (
        tmp_path
        / ("\u041c\u043e\u0438 " + "n" * 200)
        / ("n" * 60)
        / "\u6a21\u578b \U0001f999.safetensors"
    )
    path.parent.mkdir(parents=True)
    script = ROOT / "tools/lib/generate_model.py"
    subprocess.run([sys.executable, script, path, "128", "12"], check=True)
    # With zeros for its second half, it packs.
    with path.open("r+b") as file:
        file.write(bytes(file.seek(path.stat().st_size // 2)))
    return path
