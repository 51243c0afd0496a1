import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
sys.path.append(str(ROOT / "tests/tools"))  # For its daemon and its model files.


@pytest.fixture(scope="session")
def build():
    folder = Path(os.environ.get("PAGER_TEST_BUILD", ROOT / "build")).resolve()
    if not (folder / "tools/pagerctl/pagerctl").exists():
        pytest.skip(f"nothing is built in {folder}")
    return folder


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.safetensors"
    script = ROOT / "tools/lib/generate_model.py"
    subprocess.run([sys.executable, script, path, "128"], check=True)
    return path
