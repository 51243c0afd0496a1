"""The build under test, and models to run it on. Import the fixtures that a folder needs."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture(scope="session")
def build():
    folder = Path(os.environ.get("PAGER_TEST_BUILD", ROOT / "build")).resolve()
    if not (folder / "tools/pagerctl/pagerctl").exists():
        pytest.skip(f"nothing is built in {folder}")
    return folder


def _generate_model(tmp_path_factory, blocks):
    path = tmp_path_factory.mktemp("model") / "model.safetensors"
    script = ROOT / "tools/lib/generate_model.py"
    subprocess.run([sys.executable, script, path, "128", str(blocks)], check=True)
    return path


@pytest.fixture(scope="session")
def small_model(tmp_path_factory):
    return _generate_model(tmp_path_factory, blocks=12)


@pytest.fixture(scope="session")
def longer_model(tmp_path_factory):
    return _generate_model(tmp_path_factory, blocks=24)
