"""Converting a paged model gives the plain model's bits, and copies nothing."""

import warnings

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, parametrize

from libpager.torch import release, stats
from tiny_models import (
    Stack,
    load_paged,
    load_plain,
    logits,
    resident_weights,
    same_bits,
    same_state,
    tokens,
    twins,
)


@pytest.fixture
def twin(saved, device):
    return load_plain(saved("llama"), device)


@torch.inference_mode()
def test_a_cast_in_a_step_is_a_plain_copy_and_needs_no_dispatch(paged, twin, monkeypatch):
    weight, plain = paged.lm_head.weight, twin.lm_head.weight
    monkeypatch.setattr(type(weight), "__torch_dispatch__", None)
    assert weight.to(weight.dtype) is weight.to(dtype=weight.dtype, copy=False) is weight
    for options in ({"dtype": torch.float16}, {"dtype": weight.dtype, "copy": True}):
        cast = weight.to(**options)
        assert type(cast) is torch.Tensor and same_bits(cast, plain.to(**options))
        cast.zero_()
    assert same_bits(weight.to(torch.float64), plain.double())


def by_hand(model):
    for weight in model.parameters():
        weight.data = weight.data.bfloat16()
    return model.bfloat16()


CONVERSIONS = {
    "half": lambda model: model.half(),
    "there and back": lambda model: model.half().float(),
    "exactly there and back": lambda model: model.double().float(),
    "through three": lambda model: model.half().bfloat16().float().double(),
    "to the CPU and back": lambda model: (lambda home: model.cpu().to(home))(model.device),
    "to the CPU": lambda model: model.to("cpu", torch.bfloat16),
    "by hand": by_hand,
}


@pytest.mark.parametrize("name", CONVERSIONS)
def test_a_conversion_is_a_view(saved, device, twin, name):
    paged = load_paged(saved("llama"), device)
    parameters = list(paged.parameters())
    for model in (twin, paged):
        CONVERSIONS[name](model)
    assert list(map(id, paged.parameters())) == list(map(id, parameters))
    assert same_bits(logits(paged, 1), logits(twin, 1))
    assert same_state(paged, twin)
    assert resident_weights(paged) == []
    assert stats(paged)["overlay_bytes"] == 0
    assert stats(paged)["model_bytes"] == sum(4 * one.numel() for one in parameters)
    assert same_state(release(paged).cpu(), twin.cpu())


def test_converting_reads_nothing_and_leaving_the_device_frees_it(paged, device):
    output = paged(tokens(paged)).logits  # Autograd now refers to every parameter.
    assert paged.to(device).half().float() is paged
    assert output.requires_grad
    if device == "cuda":
        assert stats(paged.cpu())["loaded_bytes"] == 0


@pytest.mark.parametrize("is_made_there", [False, True])
def test_converting_in_inference_mode(device, is_made_there):
    with torch.inference_mode(is_made_there):
        pair = twins(device, lambda: Stack(blocks=6))
    with torch.inference_mode():
        for module in pair:
            module.to(device).bfloat16().blocks[0].up.weight.data.add_(1)
        assert same_bits(pair[1].run(device), pair[0].run(device))


def test_a_converted_model_trains(twin, paged):
    for model in (twin, paged):
        model.set_attn_implementation("eager")
        state = model.state_dict()
        optimizer = torch.optim.SGD(model.bfloat16().parameters(), lr=0.1, weight_decay=0.1)
        for _ in range(2):
            model.lm_head(model.model.embed_tokens(tokens(model))).square().mean().backward()
            optimizer.step()
    assert same_state(paged, twin)
    assert resident_weights(paged) == []
    assert state["lm_head.weight"].dtype == torch.float32


@torch.no_grad()
def test_a_conversion_keeps_its_values_when_its_source_is_edited(twin, paged):
    for model in (twin, paged):
        old = model.lm_head.weight.data
        model.half()
        old.zero_()
    assert same_state(paged, twin)


@torch.no_grad()
def test_a_memory_format(device):
    plain, paged = twins(
        device, lambda: nn.Sequential(*(nn.Conv2d(256, 256, 3) for _ in range(6))), "50%"
    )
    image = torch.randn(1, 256, 14, 14, device=device)
    for order in (torch.channels_last, torch.contiguous_format):
        ours, theirs = (one.to(memory_format=order)(image) for one in (paged, plain))
        assert paged[0].weight.stride() == plain[0].weight.stride()
        assert same_bits(ours, theirs)
    assert stats(paged)["overlay_bytes"] == 0


def test_a_memory_format_that_only_a_dimension_of_one_shows(device):
    def make():
        values = torch.randn(1, 2, 6, 6).to(memory_format=torch.channels_last)
        return nn.ParameterList([values])

    plain, paged = twins(device, make, "64MiB")
    ours, theirs = (nn.functional.max_pool2d(one[0], 3) for one in (paged, plain))
    assert ours.stride() == theirs.stride()


class Casting(nn.Linear):
    def forward(self, x):
        return nn.functional.linear(x, self.weight.to(x.dtype), self.bias.to(x.dtype))


@pytest.mark.parametrize("autocast", [False, True])
def test_autograd_keeps_no_cast_of_a_weight(device, autocast):
    def gradient(module):
        kept = []
        x = module.inputs(device, 2).to(torch.float32 if autocast else torch.float64)
        x.requires_grad_()
        with (
            torch.autograd.graph.saved_tensors_hooks(
                lambda one: kept.append(one) or one, lambda one: one
            ),
            torch.autocast(device, torch.bfloat16, enabled=autocast),
        ):
            output = module(x)
        output.sum().backward()
        return x.grad, sum(one.nbytes for one in kept if type(one) is torch.Tensor)

    def make():
        linear = nn.Linear if autocast else Casting
        pairs = ((linear(512, 512), nn.Tanh()) for _ in range(12))
        module = nn.Sequential(*(layer for pair in pairs for layer in pair))
        module.inputs = lambda device, rows: torch.ones(rows, 512, device=device)
        return module.requires_grad_(False)

    (theirs, plainly_kept), (ours, kept) = map(gradient, twins(device, make, "50%"))
    assert same_bits(ours, theirs)
    assert kept < plainly_kept / 20


def test_a_module_that_converts_itself_in_every_call(device):
    pair = twins(device, lambda: Stack(blocks=6), "50%")
    for module in pair:
        for block in module.blocks:
            block.register_forward_pre_hook(lambda one, _: one.float() and None)
            block.register_forward_hook(lambda one, *_: one.up.to(torch.float8_e4m3fn) and None)
    for _ in range(3):
        with torch.no_grad():
            assert same_bits(pair[1].run(device), pair[0].run(device))
    assert resident_weights(pair[1]) == []


def test_parametrizations(device):
    pair = twins(device, lambda: Stack(blocks=6), "50%")
    for module in pair:
        torch.manual_seed(1)
        pending = module.run(device)
        layers = [block.up for block in module.blocks]
        parametrize.register_parametrization(layers[0], "weight", nn.Tanh())
        parametrizations.weight_norm(layers[1])
        parametrizations.spectral_norm(layers[2])
        module.run(device).sum().backward()
        parametrize.remove_parametrizations(layers[0], "weight")
    assert pending.requires_grad
    assert same_bits(pair[1].run(device), pair[0].run(device))
    assert "blocks.0.up.weight" not in resident_weights(module)


@pytest.mark.parametrize("name", ["llama", "tied-llama"])
@pytest.mark.parametrize("size", [500, 530])
def test_resized_embeddings_are_paged(saved, device, name, size):
    plain, paged = load_plain(saved(name), device), load_paged(saved(name), device)
    for model in (plain, paged):
        torch.manual_seed(0)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            model.resize_token_embeddings(size)
    assert same_bits(logits(paged), logits(plain))
    assert "model.embed_tokens.weight" not in resident_weights(paged)
