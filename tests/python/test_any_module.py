"""page() takes any module, from memory or from the meta device, and release() undoes it."""

import copy
import gc
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file
from torch import nn

import libpager
from libpager.torch import is_available, page, release, stats
from tiny_models import Stack, load_paged, logits, same_bits


def pair(make, device):
    torch.manual_seed(0)
    module = make().eval()
    return copy.deepcopy(module).to(device), module


def open_files():
    links = (str(link.resolve()) for link in Path("/proc/self/fd").iterdir())
    return sorted(link for link in links if "memfd" in link or link.endswith(".safetensors"))


@pytest.fixture
def stack_file(tmp_path):
    torch.manual_seed(0)
    state = Stack().state_dict()
    save_file(state, tmp_path / "stack.safetensors")
    return tmp_path / "stack.safetensors"


def on_meta(make=Stack):
    with torch.device("meta"):
        return make().eval()


@pytest.mark.parametrize("starts_on_device", [False, True])
@torch.no_grad()
def test_a_module_in_memory(device, starts_on_device):
    plain, module = pair(Stack, device)
    assert page(module.to(device if starts_on_device else "cpu"), "30%", device) is module
    for _ in range(3):
        assert same_bits(module.run(device), plain.run(device))
    figures = stats(module)
    assert figures["peak_device_bytes"] <= 0.3 * figures["model_bytes"]
    assert figures["streamed_bytes_per_step"] > 0.6 * figures["model_bytes"]


@torch.inference_mode()
def test_a_module_that_was_made_in_inference_mode(device):
    plain, module = pair(Stack, device)
    assert same_bits(page(module, "30%", device).run(device), plain.run(device))
    assert same_bits(release(module).to(device).run(device), plain.run(device))


@pytest.mark.filterwarnings("error")
@torch.no_grad()
def test_a_module_on_the_meta_device(device, stack_file):
    module = page(on_meta(), "30%", device, weights=stack_file)
    plain, _ = pair(Stack, device)
    assert same_bits(module.run(device), plain.run(device))


@torch.no_grad()
def test_weights_of_another_dtype_are_converted_and_say_so(device, stack_file):
    with pytest.warns(UserWarning, match="MiB of private RAM"):
        module = page(on_meta().bfloat16(), "50%", device, weights=stack_file.parent)
    plain, _ = pair(Stack, device)
    assert same_bits(module.run(device), plain.bfloat16().run(device))


@pytest.mark.linux("procfs")
def test_a_mapped_model_is_paged_from_its_files(saved, plain, device):
    model = type(plain).from_pretrained(saved("llama"))
    before = open_files()
    page(model, "40%", device)
    assert not any("libpager-weights" in path for path in set(open_files()) - set(before))
    assert same_bits(logits(model), logits(plain))


@pytest.mark.parametrize(
    ("make", "options", "error", "text"),
    [
        (Stack, {}, ValueError, "on the meta device"),
        (lambda: Stack(width=64), {"weights": True}, ValueError, "has the shape"),
        (lambda: Stack(blocks=13), {"weights": True}, ValueError, "lacks .* blocks.12"),
        (Stack, {"weights": True, "budget": "1%"}, libpager.BudgetTooSmallError, "smallest"),
        (Stack, {"weights": "/no/such/file"}, FileNotFoundError, "/no/such/file"),
    ],
)
def test_a_refusal_leaves_the_module_as_it_was(stack_file, make, options, error, text):
    module = on_meta(make)
    before = list(module.state_dict(keep_vars=True).values())
    if options.get("weights") is True:
        options = options | {"weights": stack_file}
    with pytest.raises(error, match=text):
        page(module, device="cpu", **options)
    assert list(map(id, module.state_dict(keep_vars=True).values())) == list(map(id, before))


@torch.no_grad()
def test_a_budget_too_small_loses_no_weight():
    plain, module = pair(Stack, "cpu")
    with pytest.raises(libpager.BudgetTooSmallError):
        page(module, "1%", "cpu")
    assert same_bits(module.run("cpu"), plain.run("cpu"))


def test_what_cannot_be_paged():
    sparse = nn.Module()
    sparse.weight = nn.Parameter(torch.eye(3).to_sparse())
    for module, text in [
        (nn.ReLU(), "no weights"),
        (nn.LazyLinear(3), "lazy"),
        (sparse, "sparse"),
        (page(nn.Linear(2, 2), device="cpu"), "paged already"),
        ("model", "neither"),
    ]:
        with pytest.raises(libpager.Error, match=text):
            page(module, device="cpu")


FUSED = {
    "attention": lambda: nn.MultiheadAttention(256, 4, batch_first=True),
    "encoder": lambda: nn.TransformerEncoder(
        nn.TransformerEncoderLayer(256, 4, batch_first=True), 8
    ),
}


@pytest.mark.filterwarnings("ignore:.*nested tensors")
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("name", FUSED)
def test_fused_layers_keep_their_kernels(device, name, mode):
    plain, module = pair(FUSED[name], device)
    page(module, "16MiB", device)
    x = torch.randn(2, 9, 256, device=device)
    padding = torch.arange(9, device=device) >= torch.tensor([[9], [6]], device=device)
    with mode():
        if name == "attention":
            assert same_bits(module(x, x, x)[0], plain(x, x, x)[0])
            return
        for mask in (None, padding):
            ours, theirs = (one(x, src_key_padding_mask=mask) for one in (module, plain))
            assert same_bits(ours, theirs)


def weight_norm():
    return nn.utils.parametrizations.weight_norm(nn.Conv2d(8, 8, 3))


LAYERS = {
    "channels last": lambda: nn.Conv2d(8, 16, 3).to(memory_format=torch.channels_last),
    "parametrized": weight_norm,
}
if hasattr(torch.jit, "script"):  # PyTorch has since removed TorchScript.
    LAYERS["scripted"] = lambda: torch.jit.script(
        nn.Sequential(nn.Conv2d(8, 8, 3), nn.BatchNorm2d(8))
    )


@pytest.mark.filterwarnings("ignore:.*deprecated")
@pytest.mark.parametrize("name", LAYERS)
def test_unusual_layers(name):
    torch.manual_seed(0)
    layer, x = LAYERS[name]().eval(), torch.randn(1, 8, 9, 9)
    expected = layer(x).detach()
    assert same_bits(page(layer, device="cpu")(x), expected)
    assert same_bits(release(layer)(x), expected)


@torch.no_grad()
def test_a_recurrent_layer(device):
    plain, module = pair(lambda: nn.LSTM(512, 512, num_layers=4), device)
    page(module, "50%", device)
    x = torch.randn(5, 2, 512, device=device)
    assert same_bits(module(x)[0], plain(x)[0])
    assert same_bits(release(module).to(device)(x)[0], plain(x)[0])


@pytest.mark.parametrize("origin", ["memory", "file"])
@torch.no_grad()
@pytest.mark.linux("procfs")
def test_release_leaves_nothing(device, stack_file, origin):
    plain, module = pair(Stack, device)
    pager = libpager.Pager("16MiB", device)
    gc.collect()
    files = open_files()
    if origin == "file":
        module = on_meta()
    page(module, pager, weights=stack_file if origin == "file" else None)
    module.run(device)
    for one in (module, plain):
        one.blocks[2].up.weight[3] = 1
    assert release(module) is module

    def describe(one):
        return [(type(part), sorted(vars(part))) for part in [*one.modules(), *one.parameters()]]

    assert pager.stats()["model_bytes"] == pager.stats()["device_bytes"] == 0
    assert describe(module) == describe(plain)
    assert all(tensor.is_cpu for tensor in module.state_dict().values())
    assert same_bits(module.to(device).run(device), plain.run(device))
    del module
    assert open_files() == files


def test_release_keeps_ties_and_the_values_of_a_replaced_file(saved, device, tmp_path):
    shutil.copytree(saved("tied-llama"), tmp_path, dirs_exist_ok=True)
    model = load_paged(tmp_path, device)
    expected = logits(model)
    (tmp_path / "model.safetensors").unlink()
    shutil.copy(saved("llama") / "model.safetensors", tmp_path)
    release(model)
    assert model.lm_head.weight is model.model.embed_tokens.weight
    assert same_bits(logits(model.to(device)), expected)


def test_the_default_budget_takes_what_is_free(device):
    plain, module = pair(Stack, device)
    page(module, device=device)
    assert same_bits(module.run(device), plain.run(device))
    figures = stats(module)
    assert figures["headroom_bytes"] > 0
    assert figures["budget_bytes"] > figures["loaded_bytes"] >= figures["model_bytes"]


def test_disabled_paging_loads_plainly(saved, plain, device, stack_file, monkeypatch):
    monkeypatch.setenv("PAGER_DISABLE", "1")
    model = load_paged(saved("llama"), device, "1%")
    module = page(on_meta(), "1%", device, weights=stack_file)
    for one in (model, module):
        assert {(type(p), p.device.type) for p in one.parameters()} == {(nn.Parameter, device)}
        libpager.torch.set_budget(one, "2%")
        assert stats(one)["device_bytes"] == 0
    assert same_bits(logits(model), logits(plain))


def test_is_available_never_raises():
    has_gpu = torch.cuda.is_available()
    for name in ("cpu", "host", "auto", torch.device("cpu")):
        assert is_available(name) is True
    for name in (None, "cuda", "cuda:0", 0):
        assert is_available(name) is has_gpu
    for name in ("cuda:99", "mps", "meta", "xpu", "", "gpu", -1, 2**70, 1.5, object(), b"cpu\0"):
        assert is_available(name) is False


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad])
def test_weights_stream_behind_the_layers_with_the_most_rows(mode):
    layers = page(nn.ModuleList(nn.Linear(256, 256) for _ in range(64)), "50%", "cpu")

    def uploads(part, rows):
        before = stats(layers)["uploaded_bytes"]
        with mode():
            for layer in part:
                layer(torch.ones(rows, 256))
        return stats(layers)["uploaded_bytes"] - before

    for _ in range(4):
        light, heavy = uploads(layers[:32], 1), uploads(layers[32:], 1024)
    assert heavy > 2 * light
