"""Decodes with a mixture of the Qwen3-30B-A3B shape at 25%, and counts the bytes that move.

    python bench/mixture.py

It needs a GPU with 24 GB. The layers' experts are overlapping slices of one temporary file, so
that the 61 GB model takes 4 GB of RAM, and its plain twin as much of the GPU.
"""

import statistics
import sys
import tempfile
from typing import Any

import machine
import torch
from report import Report
from torch import nn
from transformers import AutoModelForCausalLM, Qwen3MoeConfig

import libpager.torch

SHAPE: dict[str, Any] = {
    "vocab_size": 151936,
    "hidden_size": 2048,
    "num_hidden_layers": 48,
    "num_attention_heads": 32,
    "num_key_value_heads": 4,
    "head_dim": 128,
    "num_experts": 128,
    "num_experts_per_tok": 8,
    "moe_intermediate_size": 768,
}
EXPERT_VALUES = 3 * SHAPE["hidden_size"] * SHAPE["moe_intermediate_size"]
SHIFT = 4096
TOKENS = 12
PAGE_ROUNDING = 10 / 9  # An expert's 9 MiB lie in five pages of 2 MiB.


def build(values: torch.Tensor) -> Any:
    torch.manual_seed(0)
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(Qwen3MoeConfig(**SHAPE), dtype=torch.bfloat16)
    for index, (name, meta) in enumerate(list(model.named_parameters())):
        if ".experts." in name:
            data = values[index * SHIFT :][: meta.numel()].view(meta.shape)
        else:
            data = torch.empty_like(meta, device="cuda").normal_(meta.dim() == 1, 0.02)
        owner, _, attribute = name.rpartition(".")
        setattr(model.get_submodule(owner), attribute, nn.Parameter(data))
    model.model.rotary_emb = type(model.model.rotary_emb)(model.config).cuda()
    return model.eval()


@torch.no_grad()
def main() -> int:
    count = SHAPE["num_experts"] * EXPERT_VALUES + 1000 * SHIFT
    values = torch.empty(count, dtype=torch.bfloat16, device="cuda").normal_(0, 0.02)
    with tempfile.NamedTemporaryFile() as file:
        values.cpu().view(torch.uint8).numpy().tofile(file.name)
        mapped = torch.from_file(file.name, shared=False, size=count, dtype=torch.bfloat16)
        plain, paged = build(values), libpager.torch.page(build(mapped), "25%", "cuda")

    routed: set[tuple[int, int]] = set()
    for layer in plain.model.layers:
        layer.mlp.experts.register_forward_pre_hook(
            lambda module, args: routed.update(
                (id(module), one) for one in args[1].flatten().tolist()
            )
        )
    report = Report()

    def step(token: int) -> tuple[int, int, float]:
        """The bytes that moved, those of the experts never routed before, and the time."""
        ids, outputs = torch.tensor([[token]], device="cuda"), []
        known, before = len(routed), libpager.torch.stats(paged)["uploaded_bytes"]
        seconds = machine.timed(lambda: outputs.append(paged(ids).logits))
        report.require_equal_bits(machine.same_bits(outputs[0], plain(ids).logits), f"at {token}")
        moved = libpager.torch.stats(paged)["uploaded_bytes"] - before
        return moved, 2 * EXPERT_VALUES * (len(routed) - known), seconds

    step(0)
    moved, missed, _ = step(1)  # The cache is not full yet, so only new experts miss.
    report("bytes moved / missed experts' bytes", moved / missed, "at most", PAGE_ROUNDING + 1e-3)
    moved, _, seconds = step(1)
    later = [step(token) for token in range(2, TOKENS)]
    detail = (
        f"{seconds * 1e3:.0f} ms; a new token takes "
        f"{statistics.median(run[2] for run in later) * 1e3:.0f} ms and moves "
        f"{statistics.median(run[0] for run in later) / 1e9:.2f} GB"
    )
    report("MiB moved for the same token again", moved / machine.MIB, "at most", 0, detail)
    return report.close()


if __name__ == "__main__":
    sys.exit(main())
