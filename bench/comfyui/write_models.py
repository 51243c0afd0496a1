"""Writes the ComfyUI benchmark's models, with random weights. It runs as a process of its own."""

import importlib
import io
import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from bench.comfyui.weights import Tensors, linear_layers, random_lora, random_weights, save


def comfy(name: str) -> Any:
    return importlib.import_module(f"comfy.{name}")


def write_flux(models: Path, is_small: bool) -> None:
    blocks, heads = (2, 2) if is_small else (19, 24)
    settings = {
        **{"in_channels": 16, "out_channels": 16, "patch_size": 2, "mlp_ratio": 4.0},
        **{"vec_in_dim": 768, "context_in_dim": 4096, "guidance_embed": False, "qkv_bias": True},
        **{"axes_dim": [16, 56, 56], "theta": 10_000, "txt_ids_dims": []},
        **{"hidden_size": 128 * heads, "num_heads": heads},
        **{"depth": blocks, "depth_single_blocks": 2 * blocks},
    }
    network, operations = comfy("ldm.flux.model").Flux, comfy("ops").manual_cast
    weights = random_weights(
        lambda: network(operations=operations, **settings), torch.bfloat16, None
    )
    save(models / "diffusion_models/bf16.safetensors", weights)
    fp8 = {name: one.to(torch.float8_e4m3fn) for name, one in weights.items()}
    save(models / "diffusion_models/fp8.safetensors", fp8)
    for seed, name in enumerate(["first", "second"]):
        lora = random_lora(linear_layers(weights, "_blocks"), "diffusion_model.", seed, rank=16)
        save(models / f"loras/{name}.safetensors", lora)


def write_wan(models: Path, is_small: bool) -> None:
    """Wan 2.1 14B in int8, its text encoder in fp8, and its VAE."""
    width, hidden, layers = (256, 512, 2) if is_small else (5120, 13824, 40)
    shape = {"dim": width, "ffn_dim": hidden, "num_heads": width // 128, "num_layers": layers}
    network, operations = comfy("ldm.wan.model").WanModel, comfy("ops").manual_cast
    weights = random_weights(lambda: network(operations=operations, **shape), torch.bfloat16, None)
    formats: dict[str, dict[str, object]] = {}
    for name, weight in linear_layers(weights, "blocks.").items():
        scale = weight.abs().max().float() / 127
        weights[f"{name}.weight"] = (weight / scale).round().clamp(-127, 127).to(torch.int8)
        weights[f"{name}.weight_scale"] = scale
        formats[name] = {"format": "int8_tensorwise"}
    save(models / "diffusion_models/wan.safetensors", weights, formats)
    del weights

    save(models / "text_encoders/umt5.safetensors", umt5())
    settings = {"dim": 96, "z_dim": 16, "temperal_downsample": [False, True, True]}
    vae = random_weights(lambda: comfy("ldm.wan.vae").WanVAE(**settings), torch.bfloat16)
    save(models / "vae/wan_vae.safetensors", vae)


def umt5() -> Tensors:
    """ComfyUI knows it by its size, so it has no small form. The file holds its tokenizer too."""
    t5, operations = comfy("text_encoders.t5"), comfy("ops").manual_cast
    config = json.loads(Path(t5.__file__).with_name("umt5_config_xxl.json").read_text())
    weights = random_weights(lambda: t5.T5(config, None, None, operations), torch.float8_e4m3fn)
    tokenizer = io.BytesIO()
    importlib.import_module("sentencepiece").SentencePieceTrainer.train(
        sentence_iterator=iter(["the quick brown fox jumps over a lazy dog 0123456789"]),
        model_writer=tokenizer,
        model_type="char",
        **{"pad_id": 0, "eos_id": 1, "unk_id": 2, "bos_id": -1, "minloglevel": 2},
    )
    return weights | {"spiece_model": torch.frombuffer(tokenizer.getbuffer(), dtype=torch.uint8)}


WRITERS: dict[str, Callable[[Path, bool], None]] = {"flux": write_flux, "wan": write_wan}

if __name__ == "__main__":
    comfyui, folder, family, size = sys.argv[1:]
    sys.path.insert(0, comfyui)
    comfy("cli_args").args.cpu = not torch.cuda.is_available()
    WRITERS[family](Path(folder), size == "small")
