"""Bad input gets an exception that names the cause."""

import os
import re
import shutil

import pytest
import torch

import libpager
import libpager.torch
from tiny_models import load_paged, logits, same_bits


@pytest.fixture
def folder(saved, tmp_path):
    """A copy of the Llama, to damage."""
    return shutil.copytree(saved("llama"), tmp_path / "llama")


def test_missing_folder(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"):
        load_paged(tmp_path / "absent", "cpu")


def test_a_file_in_place_of_the_folder(folder):
    with pytest.raises(ValueError, match="give the folder"):
        load_paged(folder / "model.safetensors", "cpu")


def test_truncated_file(folder):
    os.truncate(folder / "model.safetensors", 2**20)
    with pytest.raises(libpager.BadFileError, match=r"model\.safetensors"):
        load_paged(folder, "cpu")


def test_foreign_file(folder):
    (folder / "model.safetensors").write_text("<html>Not found</html>")
    with pytest.raises(libpager.BadFileError, match=r"model\.safetensors"):
        load_paged(folder, "cpu")


@pytest.mark.linux("changes to open files")
def test_a_file_that_changes_while_open(folder, device):
    paged = load_paged(folder, device)
    logits(paged)
    with open(folder / "model.safetensors", "ab") as file:
        file.write(b"more")
    with pytest.raises(libpager.BadFileError, match="changed"):
        for _ in range(2):
            logits(paged)


def test_a_budget_too_small_names_one_that_works(saved, plain, device):
    with pytest.raises(libpager.BudgetTooSmallError) as refusal:
        load_paged(saved("llama"), device, budget="1%")
    smallest = libpager.torch.stats(load_paged(saved("llama"), device))["minimum_budget_bytes"]
    assert re.search(rf"\b({smallest}|{smallest >> 20}(\.0+)? ?MiB)", str(refusal.value))
    assert same_bits(logits(load_paged(saved("llama"), device, smallest)), logits(plain))


@pytest.mark.parametrize("budget", ["lots", "", "-5%", -1, 0.25, True, None, 2**64])
def test_a_budget_that_is_not_a_size(saved, budget):
    with pytest.raises(libpager.InvalidArgumentError):
        load_paged(saved("llama"), "cpu", budget)


@pytest.mark.parametrize(
    ("name", "error"),
    [("cuda:99", libpager.NoDeviceError), ("meta", libpager.NoDeviceError), ("gpu", ValueError)],
)
def test_a_device_that_is_not_there(saved, name, error):
    with pytest.raises(error, match=name):
        load_paged(saved("llama"), name)


def test_a_device_that_is_not_the_pagers(saved):
    with pytest.raises(ValueError, match="the Pager is on host"):
        load_paged(saved("llama"), "cuda", libpager.Pager("64MiB", "cpu"))


@pytest.mark.parametrize(
    "option",
    [
        {"device_map": "auto"},
        {"device_map": 0},
        {"distributed_config": {"fsdp_size": 2}},
        {"priority": "high"},
    ],
)
def test_options_that_contradict_paging(saved, option):
    with pytest.raises(libpager.InvalidArgumentError, match=next(iter(option))):
        load_paged(saved("llama"), "cpu", **option)


def test_something_that_is_not_a_model_class(saved):
    with pytest.raises(ValueError, match="not a transformers model class"):
        libpager.torch.from_pretrained(torch.nn.Linear, saved("llama"), budget="50%")


def test_stats_of_a_model_that_is_not_paged():
    with pytest.raises(ValueError, match="not paged"):
        libpager.torch.stats(torch.nn.Linear(2, 2))


def test_a_missing_shard(plain, tmp_path):
    plain.save_pretrained(tmp_path, max_shard_size="20MB")
    next(tmp_path.glob("model-00002-*")).unlink()
    with pytest.raises(OSError, match="model-00002"):
        load_paged(tmp_path, "cpu")


@pytest.mark.parametrize("typed", ["1 ", '"1"', "True"])
def test_a_switch_as_it_is_typed_in_cmd(monkeypatch, typed):
    monkeypatch.setenv("PAGER_DISABLE", typed)
    layer = libpager.torch.page(torch.nn.Linear(4, 4), "1MiB", "cpu")
    assert type(layer.weight) is torch.nn.Parameter


def test_a_misspelt_switch_does_not_turn_paging_off(monkeypatch):
    monkeypatch.setenv("PAGER_DISABLE", "flase")
    with pytest.raises(libpager.InvalidArgumentError, match="PAGER_DISABLE: 'flase'"):
        libpager.torch.page(torch.nn.Linear(4, 4), "1MiB", "cpu")
