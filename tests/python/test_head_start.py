"""from_pretrained starts on the checkpoint's own vbar, and keeps that only if it is the model's."""

import os
import shutil
import time

import pytest
import torch
from safetensors.torch import load_file, save_file

import libpager.torch
from libpager.torch import _budget, _paging
from libpager.torch._storage import content_of
from tiny_models import load_paged, load_plain, same_bits


@pytest.fixture
def early_vbars(monkeypatch):
    """Gives the host device a GPU's head start, and its alignment."""
    monkeypatch.setattr(_budget.Budget, "locks_files", True)
    monkeypatch.setattr(_paging, "stands_for_a_copy", lambda tensor: True)
    vbars, start_early = [], _budget.Budget.start_early

    def start_and_note(budget, path):
        start_early(budget, path)
        vbars.append(budget._head_start.vbar)

    monkeypatch.setattr(_budget.Budget, "start_early", start_and_note)
    return vbars


def vbar_of(model):
    return content_of(model.lm_head.weight).slot.vbar


def same_weights(paged, plain):
    return all(map(same_bits, paged.parameters(), plain.parameters()))


@pytest.mark.parametrize("name", ["llama", "tied-llama", "bf16-qwen"])
def test_a_model_that_is_as_in_its_files_arrives_before_its_first_step(
    saved, device, early_vbars, name
):
    paged = load_paged(saved(name), device)
    assert early_vbars == [vbar_of(paged)]
    while libpager.torch.stats(paged)["loaded_bytes"] == 0:
        time.sleep(0)
    assert same_weights(paged, load_plain(saved(name), device))


@pytest.mark.filterwarnings("ignore:.*private RAM")
def test_a_converted_model_gets_its_own_vbar_and_the_whole_budget(saved, device, early_vbars):
    paged = load_paged(saved("llama"), device, dtype=torch.float16)
    assert early_vbars != [vbar_of(paged)]
    assert early_vbars[0].stats()["device_bytes"] == 0
    assert same_weights(paged, load_plain(saved("llama"), device, dtype=torch.float16))


@pytest.mark.linux("changes to open files")
def test_a_file_that_is_replaced_meanwhile_is_the_one_that_is_paged(
    saved, device, early_vbars, tmp_path, monkeypatch
):
    shutil.copytree(saved("llama"), tmp_path, dirs_exist_ok=True)
    negated = {name: -tensor for name, tensor in load_file(tmp_path / "model.safetensors").items()}
    save_file(negated, tmp_path / "next", metadata={"format": "pt"})
    start_early = _budget.Budget.start_early

    def start_and_replace(budget, path):
        start_early(budget, path)
        os.replace(tmp_path / "next", path)

    monkeypatch.setattr(_budget.Budget, "start_early", start_and_replace)
    paged = load_paged(tmp_path, device)
    assert same_bits(paged.lm_head.weight.cpu(), negated["lm_head.weight"])


def test_a_pager_that_others_may_be_using_gives_nothing_before_the_first_step(
    saved, device, early_vbars
):
    pager = libpager.Pager("16MiB", "host" if device == "cpu" else device)
    first = load_paged(saved("llama"), device, pager)
    first.lm_head.weight.clone()
    uploads = libpager.torch.stats(first)["uploaded_bytes"]
    second = load_paged(saved("llama"), device, pager)
    assert pager.stats()["uploaded_bytes"] == uploads
    assert libpager.torch.stats(second)["loaded_bytes"] == 0
