"""An edit that is made again at each read has the bits of one that is written, and takes no RAM."""

import gc
import weakref
from unittest import mock

import pytest
import torch
from safetensors.torch import load_file, save_file
from torch import nn

import libpager
from libpager.torch import derive, page, release, revert, stats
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
def test_weights_that_are_edited_together_are_made_once_for_a_step(device, mode):
    def swapped(weight, bias):
        return weight + bias, bias + weight[0]

    with mode():
        layer, row = page(nn.Linear(64, 64), device=device), torch.ones(1, 64, device=device)
        expected = nn.functional.linear(row, *swapped(layer.weight, layer.bias))
        derive(edit := mock.Mock(side_effect=swapped), layer.weight, layer.bias)
        for steps in (1, 2):
            assert same_bits(layer(row), expected)
            assert edit.call_count == steps


@torch.no_grad()
def test_with_paging_off_it_is_applied_at_once(monkeypatch):
    monkeypatch.setenv("PAGER_DISABLE", "1")
    layer = page(nn.Linear(64, 64), device="cpu")
    expected = -layer.weight
    derive(torch.neg, layer.weight)
    assert same_bits(layer.weight, expected)


@torch.no_grad()
def test_an_edit_that_found_no_ram_can_be_reverted(device):
    layer = page(nn.Linear(64, 64), device=device)
    first = layer.weight.clone()
    refusal = libpager.OutOfMemoryError("the driver pins no more")
    with mock.patch("libpager.torch._settling._write", side_effect=refusal):
        with pytest.raises(libpager.OutOfMemoryError):
            layer.weight.copy_(first + 1)
        revert(layer)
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
    derive(torch.Tensor.half, page(layer, device=device).weight)
    with pytest.raises(libpager.InvalidArgumentError, match="shape and dtype"):
        layer.weight.sum()
    revert(layer)
    assert layer.weight.sum().isfinite()
