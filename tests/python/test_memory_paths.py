"""PyTorch where pages are mapped anew in every step, and where weights have no fixed address."""

import types

import pytest
import torch

import libpager
import libpager.torch
from libpager.torch import _device
from tiny_models import generate, load_paged, load_plain, logits, same_bits, tokens


@pytest.fixture(params=[pytest.param("unaliased", marks=pytest.mark.linux("host device")), "plain"])
def path(request, monkeypatch):
    monkeypatch.setenv("PAGER_MEMORY_PATH", request.param)
    return request.param


def test_the_same_bits_while_the_budget_changes(saved, plain, device, path):
    paged, ids = load_paged(saved("llama"), device), tokens(plain)
    budget = libpager.torch.stats(paged)["budget_bytes"]
    expected = generate(plain, input_ids=ids)
    for changed in (budget, 2 * budget, budget):
        libpager.torch.set_budget(paged, changed)
        assert same_bits(generate(paged, input_ids=ids), expected)
        assert 0 < libpager.torch.stats(paged)["device_bytes"] <= changed


def test_an_edit_follows_its_weight_and_is_reverted(saved, device, path):
    plain, paged = load_plain(saved("llama"), device), load_paged(saved("llama"), device)
    original = logits(plain)
    with torch.no_grad():
        for model in (plain, paged):
            model.model.layers[1].mlp.up_proj.weight[3:9].mul_(2)
    assert same_bits(logits(paged), logits(plain))
    libpager.torch.revert(paged)
    assert same_bits(logits(paged), original)


def test_a_pager_says_which_path_it_takes(device):
    assert libpager.Pager(1, device, memory_path="plain").memory_path == "plain"
    with pytest.raises(libpager.InvalidArgumentError, match="not a memory path"):
        libpager.Pager(1, device, memory_path="fast")


def test_in_a_rocm_build_cuda_means_hip(monkeypatch):
    monkeypatch.setattr(torch.version, "hip", "7.1")
    with pytest.raises(libpager.NoDeviceError, match="hip:99"):
        libpager.Pager(1, torch.device("cuda", 99))
    second = torch.device("cuda", 1)
    assert _device._of_pager(types.SimpleNamespace(device="hip:1")) == second
    with pytest.raises(libpager.NoDeviceError, match="cannot use cuda:1"):
        _device._of_pager(types.SimpleNamespace(device="cuda:1"))


def test_a_gpu_can_be_named_by_its_uuid(device):
    assert not libpager.torch.is_available("GPU-00000000-dead")
    if device == "cuda" and not torch.version.hip:
        name = f"GPU-{torch.cuda.get_device_properties(0).uuid}"
        layer = libpager.torch.page(torch.nn.Linear(4, 4), device=name)
        assert layer.weight.device == torch.device("cuda", 0)
