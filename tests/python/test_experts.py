"""Of a mixture, only the routed experts are pinned."""

import pytest
import torch
from torch import nn

from libpager.torch import page, stats
from tiny_models import generate, load_paged, load_plain, logits, same_bits, tokens

pytestmark = pytest.mark.filterwarnings("ignore:.*private RAM")

EXPERT_BYTES = 2 << 20


@pytest.mark.parametrize("implementation", ["eager", "grouped_mm", "batched_mm"])
def test_a_token_moves_a_fraction_of_the_experts(saved, device, implementation):
    options = {"experts_implementation": implementation}
    plain = load_plain(saved("qwen-moe"), device, **options)
    paged = load_paged(saved("qwen-moe"), device, "50%", **options)
    assert same_bits(logits(paged, 1), logits(plain, 1))
    first = stats(paged)
    assert first["uploaded_bytes"] < 0.55 * first["model_bytes"]
    ids = tokens(plain, 24)
    assert same_bits(generate(paged, input_ids=ids), generate(plain, input_ids=ids))
    assert stats(paged)["peak_device_bytes"] <= first["budget_bytes"]


READS = {
    "select": lambda fused, ids: torch.stack([fused[one] * 1 for one in ids]),
    "index": lambda fused, ids: fused[ids],
    "negative index": lambda fused, ids: fused[ids - 16],
    "index_select": lambda fused, ids: fused.index_select(0, ids),
    "transposed": lambda fused, ids: fused.transpose(1, 2)[ids].transpose(1, 2),
}


@pytest.mark.parametrize("read", READS)
@torch.no_grad()
def test_only_missed_experts_move(device, read):
    values = torch.randn(16, 512, EXPERT_BYTES // 2048, device=device)
    module = nn.ModuleDict({"experts": nn.ParameterDict({"fused": values.cpu().clone()})})
    page(module, "48MiB", device)
    for routed, missed in [([3, 9], 2), ([9, 3, 3], 0), ([15, 9], 1)]:
        before = stats(module)["uploaded_bytes"]
        ids = torch.tensor(routed, device=device)
        assert same_bits(READS[read](module["experts"]["fused"], ids), values[ids])
        assert stats(module)["uploaded_bytes"] - before == missed * EXPERT_BYTES
    assert same_bits(module["experts"]["fused"].sum(0), values.sum(0))
