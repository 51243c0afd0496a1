"""The automatic budget gives way to PyTorch's own memory."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import libpager
from libpager.torch import page, stats
from tiny_models import Stack, same_bits

MIB = 1 << 20


@pytest.mark.parametrize(("budget", "fits_below"), [("auto", 0.5), ("auto", 0), ("64MiB", 0.5)])
def test_an_operation_that_finds_no_memory_is_retried_with_room(budget, fits_below):
    pager = libpager.Pager(budget, "cpu")
    weight = page(torch.nn.Linear(64, 64), pager).weight.detach()
    first, headroom = pager.budget, pager.headroom

    @torch.library.custom_op("libpager_tests::greedy", mutates_args=())
    def greedy(values: torch.Tensor) -> torch.Tensor:
        if pager.budget >= fits_below * first:
            raise torch.OutOfMemoryError("no room")
        return values * 2

    if budget == "auto" and fits_below > 0:
        assert same_bits(greedy(weight), weight * 2)
    else:
        with pytest.raises(torch.OutOfMemoryError, match="no room"):
            greedy(weight)
    assert pager.headroom == headroom
    assert pager.budget > 0.7 * first


@pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch sees no CUDA device")
@torch.no_grad()
def test_weights_give_way_as_activations_grow():
    torch.manual_seed(0)
    with torch.device("cuda"):
        module = Stack(4096, blocks=16).bfloat16()  # 2 GiB.
    x = module.inputs("cuda")
    wide = torch.zeros(90_000, 4096, dtype=torch.bfloat16, device="cuda")
    expected = module(x)
    module.blocks[0].up(wide)
    module.cpu()
    torch.cuda.empty_cache()
    others = [
        torch.empty(torch.cuda.mem_get_info()[0] - 3072 * MIB, dtype=torch.uint8, device="cuda")
    ]
    try:
        page(module, device="cuda")
        assert same_bits(module(x), expected)
        assert stats(module)["loaded_bytes"] == stats(module)["model_bytes"]
        assert module.blocks[0].up(wide).nbytes > 1400 * MIB  # Over the headroom, at once.
        for _ in range(6):
            assert same_bits(module(x), expected)
            assert torch.cuda.mem_get_info()[0] > 0.9 * stats(module)["headroom_bytes"]
            others.append(torch.empty(300 * MIB, dtype=torch.uint8, device="cuda"))
        assert stats(module)["device_bytes"] < 1024 * MIB
    finally:
        others.clear()
        torch.cuda.empty_cache()
    for _ in range(4):
        assert same_bits(module(x), expected)
    assert stats(module)["loaded_bytes"] == stats(module)["model_bytes"]


ALLOCATING = """
import torch, libpager.torch
from tiny_models import Stack, same_bits

GIB = 1 << 30
torch.set_grad_enabled(False)
with torch.device("cuda"):
    module = Stack(4096, blocks=32).bfloat16()  # 4 GiB.
x = module.inputs("cuda")
expected = module(x)
module.cpu()
torch.cuda.empty_cache()


def take(size):
    return torch.empty(size, dtype=torch.uint8, device="cuda")


def is_resident_after(steps):
    assert all(same_bits(module(x), expected) for _ in range(steps))
    figures = libpager.torch.stats(module)
    return figures["loaded_bytes"] == figures["model_bytes"]


others = take(torch.cuda.mem_get_info()[0] - 6 * GIB)
libpager.torch.page(module)
assert is_resident_after(2)
held = take(3 * GIB)
assert torch.cuda.mem_get_info()[0] > 0.9 * libpager.torch.stats(module)["headroom_bytes"]
assert not is_resident_after(8)
del held
assert is_resident_after(8)
held = [take(GIB // 8) for _ in range(40)]
del held
assert is_resident_after(8)
take(torch.cuda.mem_get_info()[0] + libpager.torch.stats(module)["device_bytes"] - GIB // 8)
assert is_resident_after(8)
try:
    take(7 * GIB)
except torch.OutOfMemoryError:
    assert is_resident_after(8)
    print("all is right")
"""


@pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch sees no CUDA device")
@pytest.mark.parametrize("allocator", ["", "expandable_segments:True", "backend:cudaMallocAsync"])
def test_weights_give_way_before_an_allocation_and_come_back(allocator):
    torch.cuda.empty_cache()
    environment = os.environ | {"PYTORCH_CUDA_ALLOC_CONF": allocator}
    command = [sys.executable, "-c", ALLOCATING]
    output = subprocess.check_output(command, env=environment, cwd=Path(__file__).parent, text=True)
    assert "all is right" in output
