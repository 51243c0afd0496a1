"""A paged model is saved, copied and sent as the plain one is."""

import copy
import io
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file
from torch import multiprocessing, nn

from libpager.torch import page, stats
from tiny_models import Stack, load_paged, load_plain, logits, same_bits, same_state


def files_of(folder):
    return {file.name: file.read_bytes() for file in folder.glob("*.safetensors*")}


@pytest.mark.parametrize("name", ["llama", "tied-llama", "mixtral"])
@pytest.mark.filterwarnings("ignore:.*private RAM")
def test_save_pretrained_writes_the_same_files(saved, device, tmp_path, name):
    for label, load in (("plain", load_plain), ("paged", load_paged)):
        model = load(saved(name), device)
        model.model.norm.weight.data.mul_(2)
        model.model.layers[0].bfloat16()
        model.save_pretrained(tmp_path / label, max_shard_size="10MB")
    assert len(files_of(tmp_path / "plain")) > 2
    assert files_of(tmp_path / "paged") == files_of(tmp_path / "plain")


def test_saving_over_the_files_in_use(saved, device, tmp_path):
    shutil.copytree(saved("llama"), tmp_path, dirs_exist_ok=True)
    model = load_paged(tmp_path, device)
    for _ in range(2):
        model.lm_head.weight.data.mul_(2)
        expected = logits(model)
        model.save_pretrained(tmp_path)
        assert same_bits(logits(model), expected)
        assert same_state(model, load_plain(tmp_path, device))


@pytest.mark.parametrize(
    ("name", "save", "load"),
    [("model.safetensors", save_file, load_file), ("model.bin", torch.save, torch.load)],
)
@torch.no_grad()
@pytest.mark.linux("symbolic links")
def test_saving_a_state_dict_over_its_own_file(device, tmp_path, name, save, load):
    plain = Stack(blocks=6)
    save(plain.state_dict(), tmp_path / name)
    (tmp_path / f"link-{name}").symlink_to(name)
    paged = page(Stack(blocks=6), "50%", device, weights=tmp_path / name)
    for module in (plain.to(device), paged):
        module.blocks[1].up.weight.add_(1)
    save(paged.state_dict(), tmp_path / f"link-{name}")
    assert same_bits(paged.run(device), plain.run(device))
    written = load(tmp_path / f"link-{name}")
    assert all(same_bits(written[key].to(device), one) for key, one in plain.state_dict().items())


def test_an_adapter_that_holds_paged_tensors(saved, device, tmp_path):
    peft = pytest.importorskip("peft")
    config = {"target_modules": ["q_proj", "embed_tokens"], "bias": "all"}
    for label, load in (("plain", load_plain), ("paged", load_paged)):
        model = load(saved("bf16-qwen"), device)
        torch.manual_seed(0)
        adapted = peft.get_peft_model(model, peft.LoraConfig(**config))
        adapted.save_pretrained(tmp_path / label, save_embedding_layers=True)
    assert files_of(tmp_path / "paged") == files_of(tmp_path / "plain") != {}


def test_copies_are_plain_and_keep_ties(saved, device):
    paged = load_paged(saved("tied-llama"), device)
    file = io.BytesIO()
    torch.save(paged.model.norm, file)
    assert b"libpager" not in file.getvalue()
    assert type(torch.load(io.BytesIO(file.getvalue()), weights_only=False).weight) is nn.Parameter
    copied, state = copy.deepcopy(paged), copy.deepcopy(paged.state_dict())
    assert {type(one) for one in copied.parameters()} == {nn.Parameter}
    assert copied.lm_head.weight is copied.model.embed_tokens.weight
    assert state["lm_head.weight"].data_ptr() == state["model.embed_tokens.weight"].data_ptr()
    assert same_state(copied, paged)


@torch.no_grad()
def in_the_child(modules, device, results):
    for module in modules[:2]:
        output = module.run(device).cpu().numpy()
        results.put((output, stats(module)["peak_device_bytes"] / stats(module)["model_bytes"]))
    modules[2].weight.fill_(7)


@torch.no_grad()
def test_a_spawned_process_pages_the_model_too(device, tmp_path):
    save_file(Stack().state_dict(), tmp_path / "model.safetensors")
    modules = [page(Stack(), "40%", device, weights=path) for path in (tmp_path, None)]
    modules[0].blocks[0].up.weight.add_(0.01)
    shared = page(nn.Linear(4, 4), "1MiB", "cpu").share_memory()
    context = multiprocessing.get_context("spawn")
    results = context.Queue()
    child = context.Process(target=in_the_child, args=([*modules, shared], device, results))
    child.start()
    for module in modules:
        output, share = results.get(timeout=300)
        assert same_bits(torch.from_numpy(output), module.run(device).cpu())
        assert 0 < share <= 0.4
    child.join()
    assert child.exitcode == 0
    assert (shared.weight == 7).all()
