"""Budgets that change or are shared, and models that run on several threads and streams."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import libpager
import libpager.torch
from tiny_models import load_paged, load_plain, logits, same_bits

MIB = 2**20


def test_the_budget_changes_between_steps(plain, paged):
    for budget in ["200%", "12MiB", 20 * MIB]:
        libpager.torch.set_budget(paged, budget)
        assert same_bits(logits(paged), logits(plain))
        stats = libpager.torch.stats(paged)
        assert stats["device_bytes"] <= stats["budget_bytes"]
    assert stats["budget_bytes"] == 20 * MIB
    with pytest.raises(libpager.BudgetTooSmallError):
        libpager.torch.set_budget(paged, "1%")
    assert libpager.torch.stats(paged)["budget_bytes"] == 20 * MIB


def test_unloading_frees_the_device_until_the_next_step(plain, paged):
    logits(paged)
    libpager.torch.unload(paged)
    assert libpager.torch.stats(paged)["device_bytes"] == 0
    assert same_bits(logits(paged), logits(plain))


def test_a_model_that_fits_is_uploaded_once(saved, device):
    paged = load_paged(saved("llama"), device, "200%")
    for _ in range(3):
        logits(paged)
    before = libpager.torch.stats(paged)
    logits(paged)
    after = libpager.torch.stats(paged)
    assert after["streamed_bytes_per_step"] == 0
    assert after["uploaded_bytes"] == before["uploaded_bytes"] > 0
    assert after["mapping_calls"] == before["mapping_calls"]


def test_models_share_one_budget(saved, device):
    pager = libpager.Pager("16MiB", device)
    names = ["llama", "gpt2"]
    models = [load_paged(saved(name), None, pager, priority=len(name)) for name in names]
    references = [load_plain(saved(name), device) for name in names]
    for budget in ["16MiB", "12MiB"]:
        pager.budget = budget
        for paged, plain in zip(models, references, strict=True):
            assert same_bits(logits(paged), logits(plain))
    assert pager.budget == 12 * MIB
    assert pager.stats()["device_bytes"] <= 12 * MIB
    assert pager.stats()["peak_device_bytes"] <= 16 * MIB

    # One operation may read from both.
    sums = [first.lm_head.weight + second.lm_head.weight for first, second in (models, references)]
    assert same_bits(*sums)


def test_a_host_budget_below_the_model_gives_the_same_bits(saved, plain, device):
    pager = libpager.Pager("12MiB", device, host_budget="4MiB")
    paged = load_paged(saved("llama"), device, pager)
    for _ in range(3):
        assert same_bits(logits(paged), logits(plain))
    stats = pager.stats()
    assert stats["disk_bytes"] > stats["model_bytes"]
    assert 0 < stats["peak_host_bytes"] <= stats["host_budget_bytes"] == 4 << 20
    with pytest.raises(libpager.InvalidArgumentError, match="host budget"):
        libpager.Pager("12MiB", device, host_budget=0)


def test_no_pinning_budget_stages_every_read(saved, plain, device):
    paged = load_paged(saved("llama"), device, libpager.Pager("12MiB", device, pinning_budget=0))
    assert same_bits(logits(paged), logits(plain))
    assert libpager.torch.stats(paged)["pinned_host_bytes"] == 0


def test_an_operation_that_reads_more_than_the_budget(plain, paged):
    flat = torch.nn.utils.parameters_to_vector
    assert same_bits(flat(paged.parameters()), flat(plain.parameters()))
    assert same_bits(logits(paged), logits(plain))


def test_threads_take_turns_in_the_smallest_budget(plain, paged, device):
    libpager.torch.set_budget(paged, libpager.torch.stats(paged)["minimum_budget_bytes"])

    def run(model, length):
        stream = torch.cuda.Stream() if device == "cuda" else None
        with torch.cuda.stream(stream):
            return [logits(model, length).cpu() for _ in range(3)]

    lengths = [1, 2, 3, 4]
    with ThreadPoolExecutor(len(lengths)) as pool:
        ours = list(pool.map(run, [paged] * len(lengths), lengths))
        theirs = list(pool.map(run, [plain] * len(lengths), lengths))
    for results, expected in zip(ours, theirs, strict=True):
        assert all(map(same_bits, results, expected))


def test_side_streams_that_run_behind(plain, paged, device):
    if device != "cuda":
        pytest.skip("only a GPU has side streams")
    expected, results = logits(plain), []
    square = torch.ones(4096, 4096, device=device)
    torch.cuda.synchronize()
    for stream in [torch.cuda.Stream(), torch.cuda.Stream(), torch.cuda.current_stream()] * 2:
        with torch.cuda.stream(stream):
            for _ in range(10):  # So that weights are unpinned long before they are read.
                torch.mm(square, square)
            results.append(logits(paged))
    torch.cuda.synchronize()
    assert all(same_bits(result, expected) for result in results)
