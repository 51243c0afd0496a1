"""Random weights for ComfyUI's networks, and their files."""

import json
import math
from collections.abc import Callable
from pathlib import Path

import safetensors.torch
import torch

Tensors = dict[str, torch.Tensor]


def random_weights(
    build: Callable[[], torch.nn.Module], dtype: torch.dtype, to: str | None = "cpu"
) -> Tensors:
    """Of a size that keeps activations near 1. With no `to`, they stay on a GPU if there is one."""
    with torch.device("meta"):
        shapes = {name: tensor.shape for name, tensor in build().state_dict().items()}
    device = "cuda" if torch.cuda.is_available() else "cpu"
    generator = torch.Generator(device).manual_seed(0)

    def values(name: str, shape: torch.Size) -> torch.Tensor:
        # Uniform ones would pack better than trained weights do.
        noise = torch.randn(shape, generator=generator, device=device) / math.sqrt(3)
        if len(shape) > 1:
            return noise / math.sqrt(shape[1:].numel())
        return noise / 10 + (0 if name.endswith("bias") else 1)

    return {name: values(name, shape).to(to, dtype) for name, shape in shapes.items()}


def linear_layers(weights: Tensors, within: str = "") -> dict[str, torch.Tensor]:
    return {
        name.removesuffix(".weight"): weight
        for name, weight in weights.items()
        if within in name and name.endswith(".weight") and weight.dim() == 2
    }


def random_lora(layers: Tensors, prefix: str, seed: int, rank: int = 4) -> Tensors:
    generator = torch.Generator().manual_seed(seed)
    lora = {}
    for name, weight in layers.items():
        outputs, inputs = weight.shape
        lora[f"{prefix}{name}.lora_up.weight"] = torch.randn(outputs, rank, generator=generator) / 8
        down = torch.randn(rank, inputs, generator=generator) / math.sqrt(inputs)
        lora[f"{prefix}{name}.lora_down.weight"] = down
    return lora


def prefixed(prefix: str, weights: Tensors) -> Tensors:
    return {prefix + name: tensor for name, tensor in weights.items()}


def save(path: Path, weights: Tensors, layers: dict[str, dict[str, object]] | None = None) -> None:
    """`layers` describes the quantization of each layer that has one."""
    metadata = {"_quantization_metadata": json.dumps({"layers": layers})} if layers else None
    path.parent.mkdir(parents=True, exist_ok=True)
    safetensors.torch.save_file(weights, path, metadata)
