"""Windows' PyTorch, with the bits of the plain model."""

import gc
import shutil

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from torch import nn

import libpager.torch
from libpager.torch._files import locate


def test_gpt2_has_the_plain_bits(given, folder):
    folder = shutil.copytree(given("PAGER_TEST_GPT"), folder / "gpt2")
    kind, prompt = transformers.GPT2LMHeadModel, torch.tensor([[464, 3139, 286, 4881, 318]])
    options = {"max_new_tokens": 4, "do_sample": False, "output_logits": True}
    options |= {"return_dict_in_generate": True, "pad_token_id": 0}
    plain = kind.from_pretrained(folder).generate(prompt, **options)
    model = libpager.torch.from_pretrained(kind, folder, budget="256MiB", device="cpu")
    paged = model.generate(prompt, **options)
    assert torch.equal(torch.stack(paged.logits), torch.stack(plain.logits))
    stats = libpager.torch.stats(model)
    assert stats["peak_device_bytes"] <= 256 * 2**20 < stats["model_bytes"]


@pytest.fixture
def path(folder):
    torch.manual_seed(0)
    save_file(stack().state_dict(), folder / "вес.safetensors")
    return folder / "вес.safetensors"


def load_mapped(path):
    return torch.load(path, mmap=True)


def stack():
    return nn.Sequential(*(nn.Linear(512, 512) for _ in range(12))).requires_grad_(False)


def test_a_loaders_tensors_are_found_in_their_file_until_they_are_edited(path):
    state = load_file(path)
    state["3.weight"].data[5, 5] += 1
    windows = [state[f"{n}.weight"].view(torch.uint8).flatten() for n in range(12)]
    extents = locate(windows)
    assert [n for n, extent in enumerate(extents) if extent is None] == [3]
    assert all(torch.equal(e.window(), w) for e, w in zip(extents, windows, strict=True) if e)


@pytest.mark.parametrize(
    ("name", "save", "load"),
    [("model.safetensors", save_file, load_file), ("model.bin", torch.save, load_mapped)],
)
def test_a_paged_file_refuses_writers_and_can_be_saved_over(tmp_path, name, save, load):
    path, model, sample = tmp_path / name, stack(), torch.randn(2, 512)
    save(stack().state_dict(), path)
    model.load_state_dict(load(path), assign=True)
    expected = model(sample)
    libpager.torch.page(model, budget="6MiB", device="cpu")
    with pytest.raises(PermissionError):
        open(path, "r+b").close()
    save({"other": torch.ones(3)}, path)
    assert list(load(path)) == ["other"]
    assert torch.equal(model(sample), expected)
    del model
    gc.collect()
    assert list(tmp_path.iterdir()) == [path]


def test_a_model_in_memory_is_not_copied_twice(capfd):
    model, sample = stack(), torch.randn(2, 512)
    expected = model(sample)
    libpager.torch.page(model, budget="6MiB", device="cpu")
    assert torch.equal(model(sample), expected)
    assert "paged from a copy" not in capfd.readouterr().err
