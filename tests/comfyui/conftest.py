"""These tests need a process of their own, since ComfyUI changes the one that imports it."""

import os
import sys
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).parents[2]))  # For bench.


@pytest.fixture(scope="session")
def started(tmp_path_factory):
    sources = os.environ.get("PAGER_TEST_COMFYUI")
    if not sources:
        pytest.skip("PAGER_TEST_COMFYUI does not name a folder with ComfyUI")
    if not (Path(sources) / "comfy/model_patcher.py").exists():
        pytest.fail(f"PAGER_TEST_COMFYUI is {sources}, which holds no ComfyUI")
    import installed_models
    from host import Host

    host = Host(Path(sources).resolve(), tmp_path_factory.mktemp("comfyui"))
    installed_models.install(host)
    return host


@pytest.fixture
def require_loader(started):
    def require(name):
        if name.endswith(".gguf") and "UnetLoaderGGUF" not in started.node_types:
            pytest.skip("this ComfyUI has no ComfyUI-GGUF in its custom_nodes")

    return require


@pytest.fixture
def host(started, monkeypatch):
    """With nothing loaded, and a budget well below the diffusion model's size."""
    from workflows import BUDGET

    monkeypatch.setenv("PAGER_COMFYUI_BUDGET", str(BUDGET))
    yield started
    # A failure's traceback would keep its models, and so the shared budget, for the next test.
    for name in ("last_exc", "last_value", "last_traceback"):
        vars(sys).pop(name, None)
    started.forget()
