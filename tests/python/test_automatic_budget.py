"""The automatic budget gives way to PyTorch's own memory."""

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
    for _ in range(2):
        assert same_bits(module(x), expected)
    assert stats(module)["loaded_bytes"] == stats(module)["model_bytes"]
