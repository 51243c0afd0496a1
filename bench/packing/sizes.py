"""Measures how pretrained weights pack, and checks that the benchmarks' own pack no better."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import safetensors.torch
import torch
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import LocalEntryNotFoundError

from bench.harness.arguments import PAGERCTL, parser_of
from bench.harness.report import Report, skip
from bench.models import networks

MODELS = ["HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2", "google/flan-t5-small"]
TARGETS = {"BF16": 0.71, "F8_E4M3": 0.87}
SYNTHETIC_SHAPES = [(4096, 4096), (1024, 4096), (14336, 4096)]


def to_int8(weight: torch.Tensor) -> torch.Tensor:
    """With one scale for each row."""
    scale = weight.abs().amax(1, keepdim=True).clamp(min=1e-12) / 127
    return (weight / scale).round().to(torch.int8)


FORMS: list[Callable[[torch.Tensor], torch.Tensor]] = [
    torch.Tensor.bfloat16,
    torch.Tensor.half,
    lambda weight: networks.to_fp8(weight)[0],
    to_int8,
]


def pack(pagerctl: str, model: Path) -> dict[str, float]:
    """The packed size over the raw, of each type."""
    with tempfile.TemporaryDirectory() as caches:
        command = [pagerctl, "pack", "--json", str(model)]
        output = subprocess.check_output(command, env=os.environ | {"XDG_CACHE_HOME": caches})
    sizes = json.loads(output)["dtypes"]
    return {dtype: size["packed_bytes"] / size["model_bytes"] for dtype, size in sizes.items()}


def pack_in_each_form(pagerctl: str, weights: list[torch.Tensor]) -> dict[str, float]:
    tensors = {
        f"form{form}.{index}.weight": convert(weight.float()).contiguous()
        for form, convert in enumerate(FORMS)
        for index, weight in enumerate(weights)
    }
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "model.safetensors"
        safetensors.torch.save_file(tensors, file)
        return pack(pagerctl, file)


def matrices_of(name: str) -> list[torch.Tensor]:
    try:
        tensors = safetensors.torch.load_file(hf_hub_download(name, "model.safetensors"))
    except LocalEntryNotFoundError:
        skip(f"{name} is not cached, and cannot be downloaded")
    return [tensor for tensor in tensors.values() if tensor.dim() == 2]


def synthetic_matrices() -> list[torch.Tensor]:
    torch.manual_seed(0)
    weights = [(0.02 * torch.randn(shape)).bfloat16() for shape in SYNTHETIC_SHAPES]
    for weight in weights:
        networks.roughen(weight)
    return weights


def show(name: str, ratios: dict[str, float]) -> dict[str, float]:
    print(f"{name}: " + ", ".join(f"{dtype} {ratio:.3f}" for dtype, ratio in ratios.items()))
    return ratios


def main() -> int:
    parser = parser_of(__doc__)
    parser.add_argument("--models", nargs="+", default=MODELS, help="on Hugging Face")
    parser.add_argument("--files", nargs="+", type=Path, default=[], help="packed as they are")
    arguments = parser.parse_args()
    pagerctl = str(arguments.build / PAGERCTL)
    trained = [
        show(name, pack_in_each_form(pagerctl, matrices_of(name))) for name in arguments.models
    ]
    synthetic = show("synthetic", pack_in_each_form(pagerctl, synthetic_matrices()))
    for file in arguments.files:
        show(file.name, pack(pagerctl, file))
    report = Report()
    for dtype, target in TARGETS.items():
        worst = max(ratios[dtype] for ratios in trained)
        report(f"packed / raw, {dtype}, the worst model", worst, "at most", target)
        report("the same, synthetic", synthetic[dtype], "at least", worst)
    return report.close()


if __name__ == "__main__":
    sys.exit(main())
