"""The installed wheel, in Windows' Python. tools/test-windows runs these under Wine."""

import os
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
sys.path += [str(ROOT / "tests/python"), str(ROOT / "tests/tools")]


@pytest.fixture(scope="session")
def given():
    """The file or folder that a variable names."""

    def path_in(variable):
        if not os.environ.get(variable):
            pytest.skip(f"{variable} is not set")
        return Path(os.environ[variable])

    return path_in


@pytest.fixture
def folder(tmp_path):
    """No code page has all of its name."""
    path = tmp_path / "modèle 模型 🙂"
    path.mkdir()
    return path
