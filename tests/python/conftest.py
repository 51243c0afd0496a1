import gc
import sys

import pytest

# Other systems keep writers out. See tests/windows.
collect_ignore = [] if sys.platform == "linux" else ["test_changed_files.py"]


@pytest.fixture(autouse=True, scope="module")
def short_collections():
    """Or each would walk all that the frameworks' imports have made, many of them in a test."""
    gc.collect()
    gc.freeze()


def pytest_sessionfinish():
    gc.unfreeze()


def pytest_runtest_setup(item):
    if sys.platform != "linux" and (mark := item.get_closest_marker("linux")):
        pytest.skip(f"it needs Linux's {mark.args[0]}")


@pytest.fixture(params=["cpu", "cuda"], scope="session")
def device(request):
    torch = pytest.importorskip("torch")
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("PyTorch sees no CUDA device")
    return request.param


@pytest.fixture(scope="session")
def saved(tmp_path_factory):
    """Gives the folder of one of the models of `tiny_models`, saving it on first use."""
    import tiny_models

    root = tmp_path_factory.mktemp("models")

    def folder_of(name):
        if not (root / name).exists():
            tiny_models.build(name).save_pretrained(root / name)
        return root / name

    return folder_of


@pytest.fixture
def cached(monkeypatch):
    """Also on the host device, where the host fetches each layer into the cache's memory."""
    monkeypatch.setattr("libpager.torch._mixture.pays", lambda cached_layers: True)


@pytest.fixture(scope="session")
def plain(saved, device):
    """The unpaged Llama. Tests must leave it as it is."""
    import tiny_models

    return tiny_models.load_plain(saved("llama"), device)


@pytest.fixture
def paged(saved, device):
    """The same Llama in a budget that makes its weights overwrite each other."""
    import libpager.torch
    import tiny_models

    model = tiny_models.load_paged(saved("llama"), device)
    yield model
    assert libpager.torch.stats(model)["leases"] == 0
