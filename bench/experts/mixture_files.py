"""A checkpoint of Qwen3-30B-A3B's shape, with its experts apart, and routing to run it by."""

import contextlib
import csv
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM, Qwen3MoeConfig

from libpager.torch._mixture import Mixture

SHAPE: dict[str, Any] = {
    "vocab_size": 151936,
    "hidden_size": 2048,
    "num_attention_heads": 32,
    "num_key_value_heads": 4,
    "head_dim": 128,
    "num_experts": 128,
    "num_experts_per_tok": 8,
    "moe_intermediate_size": 768,
}
RIGHT_GUESSES = (1.0, 1.0, 1.0, 0.98, 0.96, 0.9, 0.78, 0.6)
"""Their share at each rank, in Granite 3.1 1B-A400M."""


def write_checkpoint(folder: Path, layers: int, device: str) -> None:
    """Unless it is there."""
    if (folder / "model.safetensors").exists():
        return
    config = Qwen3MoeConfig(**SHAPE, num_hidden_layers=layers, dtype="bfloat16")
    config.save_pretrained(folder)
    with torch.device("meta"):
        shapes = AutoModelForCausalLM.from_config(config).state_dict()
    torch.manual_seed(0)
    tensors = {}
    for name, meta in shapes.items():
        values = torch.empty_like(meta, device=device).normal_(meta.dim() == 1, 0.02)
        owner, _, stack = name.rpartition(".")
        if not owner.endswith(".experts"):
            tensors[name] = values
            continue
        parts = ["gate_proj", "up_proj"] if stack == "gate_up_proj" else [stack]
        for number, expert in enumerate(values):
            for part, matrix in zip(parts, expert.chunk(len(parts)), strict=True):
                tensors[f"{owner}.{number}.{part}.weight"] = matrix.clone()
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})


def read_trace(path: Path, layers: int) -> torch.Tensor:
    """The ids of its decoding, by token, layer and rank, for layers from all over the model.

    docs/guides/experts.md has the format.
    """
    with path.open(newline="", encoding="utf-8-sig") as file:
        rows = [row for row in csv.reader(file) if row[1:2] == ["1"] and row[0].isdigit()]
    ids = {tuple(map(int, row[2:5])): int(row[5]) for row in rows}
    if not ids:
        raise SystemExit(f"{path} has no rows of decoding")
    ordered = torch.tensor([ids[key] for key in sorted(ids)])
    tokens, its_layers = (len({key[index] for key in ids}) for index in (0, 1))
    return ordered.view(tokens, its_layers, -1)[:, torch.arange(layers) * its_layers // layers]


@contextlib.contextmanager
def routed_by(model: Any, ids: torch.Tensor) -> Iterator[None]:
    """Each layer takes its own row of `ids`, as that is when it runs."""
    with contextlib.ExitStack() as hooks:
        for layer, own in zip(model.model.layers, ids, strict=True):
            hook = layer.mlp.experts.register_forward_pre_hook(
                lambda module, args, own=own: (args[0], own, args[2][:, : own.shape[-1]])
            )
            hooks.callback(hook.remove)
        yield


def guesses_at(trace: torch.Tensor) -> torch.Tensor:
    """Its ids, with a random one wherever a real guess would be wrong."""
    torch.manual_seed(0)
    shares = torch.tensor(RIGHT_GUESSES[-trace.shape[-1] :], device=trace.device)
    is_right = torch.rand(trace.shape, device=trace.device) < shares
    return trace.where(is_right, torch.randint_like(trace, SHAPE["num_experts"]))


def guessing(ids: torch.Tensor | None) -> contextlib.AbstractContextManager[object]:
    """Each guess is made, and replaced by its row of `ids`. With no ids, nothing is guessed."""
    plain = Mixture.guess

    def guess(mixture: Mixture, layer: int, *args: Any) -> torch.Tensor | None:
        return None if ids is None or plain(mixture, layer, *args) is None else ids[layer]

    return mock.patch.object(Mixture, "guess", guess)
