"""An edit that can be made again has the bits of one that is written, and needs no RAM."""

import contextlib
import gc
import weakref
from unittest import mock

import pytest
import torch
from safetensors.torch import load_file, save_file
from torch import nn

import libpager
from libpager.torch import derive, lease, page, release, revert, stats, unload
from tiny_models import resident_weights, same_bits, twins

modes = pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])


def low_rank(weight):
    factor = torch.linspace(-0.1, 0.1, weight.shape[1], device=weight.device)
    return weight + (weight @ factor)[:, None] * factor


def matrices(module):
    return [layer.weight for layer in module.modules() if isinstance(layer, nn.Linear)]


def edited_twins(device):
    plain, paged = twins(device)
    first = plain.run(device)
    for theirs, ours in zip(matrices(plain), matrices(paged), strict=True):
        with torch.no_grad():
            theirs.copy_(low_rank(theirs))
        derive(low_rank, ours)
    return plain, paged, first


@modes
def test_it_has_the_bits_of_a_written_edit_until_it_is_reverted(device, mode):
    with mode():
        plain, paged, first = edited_twins(device)
        for _ in range(3):
            assert same_bits(paged.run(device), plain.run(device))
        assert not same_bits(paged.run(device), first)
        assert stats(paged)["overlay_bytes"] == 0
        revert(paged)
        assert same_bits(paged.run(device), first)


def test_the_readers_autocast_does_not_reach_it(device):
    plain, paged, _ = edited_twins(device)
    with torch.autocast(device, torch.bfloat16):
        assert same_bits(paged.run(device), plain.run(device))


@torch.no_grad()
def test_it_is_saved_written_to_and_released_as_any_weight(device, tmp_path):
    plain, paged, first = edited_twins(device)
    save_file(paged.state_dict(), tmp_path / "saved.safetensors")
    saved = load_file(tmp_path / "saved.safetensors")
    assert all(same_bits(saved[name], one.cpu()) for name, one in plain.state_dict().items())
    for module in (plain, paged):
        matrices(module)[1].mul_(2)
    assert same_bits(paged.run(device), plain.run(device))
    revert(paged)
    assert same_bits(paged.run(device), first)

    plain, paged, _ = edited_twins(device)
    assert same_bits(release(paged).to(device).run(device), plain.run(device))


@modes
@pytest.mark.parametrize("is_converted", [False, True])
def test_it_runs_when_weights_are_loaded_or_at_each_read_of_converted_ones(
    device, mode, is_converted
):
    def swapped(weight, bias):
        return weight + bias, weight[0]

    with mode():
        layer, row = page(nn.Linear(64, 64), device=device), torch.ones(1, 64, device=device)
        if is_converted:
            layer, row = layer.double(), row.double()
        expected = nn.functional.linear(row, *swapped(layer.weight.clone(), layer.bias.clone()))
        derive(edit := mock.Mock(side_effect=swapped), layer.weight, layer.bias)
        for steps in (1, 2):
            assert same_bits(layer(row), expected)
            assert edit.call_count == (steps if is_converted else 1)
        unload(layer)
        assert same_bits(layer(row), expected)
        assert edit.call_count == (3 if is_converted else 2)


@torch.no_grad()
@pytest.mark.parametrize("is_leased", [False, True])
def test_edits_stack_and_earlier_views_keep_their_values(device, is_leased):
    layers = page(nn.Sequential(nn.Linear(64, 64), nn.Linear(64, 64)), device=device)
    weight = layers[0].weight
    first, views = weight.clone(), []
    for edit in (torch.t, low_rank):
        views.append(weight[:2])
        with lease(layers[1].bias) if is_leased else contextlib.nullcontext():
            derive(edit, weight)
    assert same_bits(weight.clone(), low_rank(first.t().contiguous()))
    assert torch.equal(views[0], first[:2]) and torch.equal(views[1], first.t()[:2])
    revert(layers)
    assert torch.equal(views[0], first[:2])
    assert same_bits(weight.clone(), first)


@torch.no_grad()
def test_what_it_raises_reaches_the_reader_and_the_next_read_is_right(device):
    layer = page(nn.Linear(64, 64), device=device)
    first = layer.weight.clone()
    derive(mock.Mock(side_effect=[KeyboardInterrupt, -first]), layer.weight)
    with pytest.raises(KeyboardInterrupt):
        layer(first)
    assert same_bits(layer.weight.clone(), -first)


@torch.no_grad()
def test_it_may_read_its_layers_other_weights(device):
    layer = page(nn.Linear(64, 64), device=device)
    expected, bias = layer.weight + layer.bias, layer.bias
    derive(lambda weight: weight + bias, layer.weight)
    assert same_bits(layer.weight.clone(), expected)


@torch.no_grad()
def test_with_paging_off_it_is_applied_at_once(monkeypatch):
    monkeypatch.setenv("PAGER_DISABLE", "1")
    layer = page(nn.Linear(64, 64), device="cpu")
    expected, view = -layer.weight, layer.weight.data
    derive(torch.neg, layer.weight)
    assert same_bits(layer.weight, expected) and same_bits(view, -expected)


@torch.no_grad()
def test_any_number_of_them_stack(device):
    layer = page(nn.Linear(64, 64), device=device)
    first = layer.bias.clone()
    expected = first
    for _ in range(100):
        derive(lambda bias: bias.add_(1), layer.bias)
        expected = expected + 1
    assert same_bits(layer.bias.clone(), expected)
    revert(layer)
    assert same_bits(layer.bias.clone(), first)


def test_a_models_figures_are_its_own_once_it_has_other_data(device):
    pager = libpager.Pager("64MiB", device)
    layer, other = (page(nn.Linear(n, n), budget=pager) for n in (64, 2048))
    layer.weight.data = torch.ones(32, 64, device=device)
    other.weight.sum()
    assert stats(layer)["uploaded_bytes"] < other.weight.nbytes <= pager.stats()["uploaded_bytes"]


@torch.no_grad()
def test_an_edit_that_found_no_ram_can_be_reverted(device):
    layer = page(nn.Linear(64, 64), device=device)
    first = layer.weight.clone()
    refusal = libpager.OutOfMemoryError("the driver pins no more")
    with mock.patch("libpager.torch._settling._write", side_effect=refusal):
        with pytest.raises(libpager.OutOfMemoryError):
            layer.weight.copy_(first + 1)
        revert(layer)
        assert stats(layer)["overlay_bytes"] == 0
        assert same_bits(layer.weight.clone(), first)
        assert resident_weights(layer) == []


def test_it_is_freed_with_its_model(device):
    def edit(weight):
        return -weight

    layer = page(nn.Linear(64, 64), device=device)
    derive(edit, layer.weight)
    layer.weight.sum()
    held = weakref.ref(edit)
    del layer, edit
    gc.collect()
    assert held() is None


def test_bad_input(device):
    layer = nn.Linear(64, 64)
    with pytest.raises(libpager.InvalidArgumentError, match="takes paged weights"):
        derive(torch.neg, layer.weight)
    weight = page(layer, device=device).weight
    for weights, message in [
        ([], "one or more tensors"),
        ([layer], "one or more tensors"),
        ([weight, weight], "twice"),
        ([weight.data], "not its .data"),
        ([layer.state_dict()["bias"]], "not its .data"),
    ]:
        with pytest.raises(libpager.InvalidArgumentError, match=message):
            derive(torch.neg, *weights)
    for edit, made in [(torch.Tensor.half, "torch.float16"), (lambda _: None, "NoneType")]:
        derive(edit, weight)
        with pytest.raises(libpager.InvalidArgumentError, match=f"it returned {made}"):
            weight.sum()
        revert(layer)
    assert layer.weight.sum().isfinite()
