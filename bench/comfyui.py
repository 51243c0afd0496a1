"""Times FLUX's shape in ComfyUI: paged, beside ComfyUI's own low-VRAM mode in the same memory.

A ballast leaves only --memory of the GPU free, and ComfyUI divides that as it would on a small
card. With no GPU it only compares the outputs, since ComfyUI then has no such mode.
"""

import argparse
import dataclasses
import importlib
import statistics
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

import torch
from comfyui_host import Host, Workflow
from comfyui_models import linear_layers, random_lora, random_weights, save
from machine import same_bits
from report import Report

GIB = 1 << 30
WARM_RUNS = 3


class Result(NamedTuple):
    first_run: float
    warm_run: float
    weights_on_device: int
    latent: torch.Tensor


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("comfyui", type=Path, help="the folder with ComfyUI")
    parser.add_argument("folder", type=Path, help="where to write the model")
    parser.add_argument("--memory", type=float, default=12, help="GiB of the GPU to leave free")
    parser.add_argument("--blocks", type=int, default=19, help="double ones; twice as many single")
    parser.add_argument("--heads", type=int, default=24)
    parser.add_argument("--pixels", type=int, default=1024, help="the image's side")
    parser.add_argument("--steps", type=int, default=8)
    arguments = parser.parse_args()
    if not (arguments.comfyui / "comfy/model_patcher.py").exists():
        parser.error(f"{arguments.comfyui} holds no ComfyUI")
    return arguments


def build_flux(blocks: int, heads: int) -> Any:
    flux = importlib.import_module("comfy.ldm.flux.model")
    settings = {
        **{"in_channels": 16, "out_channels": 16, "patch_size": 2, "mlp_ratio": 4.0},
        **{"vec_in_dim": 768, "context_in_dim": 4096, "guidance_embed": False, "qkv_bias": True},
        **{"axes_dim": [16, 56, 56], "theta": 10_000, "txt_ids_dims": []},
        **{"hidden_size": 128 * heads, "num_heads": heads},
        **{"depth": blocks, "depth_single_blocks": 2 * blocks},
    }
    known = {field.name for field in dataclasses.fields(flux.FluxParams)}
    operations = importlib.import_module("comfy.ops").manual_cast
    return flux.Flux(
        operations=operations, **{name: settings[name] for name in settings.keys() & known}
    )


def install(host: Host, arguments: argparse.Namespace) -> None:
    dtype = torch.bfloat16 if torch.cuda.is_available() else torch.float32
    weights = random_weights(lambda: build_flux(arguments.blocks, arguments.heads), dtype)
    save(host.path("diffusion_models", "flux.safetensors"), weights)
    lora = random_lora(linear_layers(weights, "_blocks"), "diffusion_model.", 0, rank=16)
    save(host.path("loras", "lora.safetensors"), lora)
    prompt = [[torch.randn(1, 512, 4096), {"pooled_output": torch.randn(1, 768)}]]
    side = arguments.pixels // 8
    host.add_source("Prompt", "CONDITIONING", lambda: prompt)
    host.add_source("Canvas", "LATENT", lambda: {"samples": torch.zeros(1, 16, side, side)})
    print(f"ComfyUI {host.version}, {sum(one.nbytes for one in weights.values()) / GIB:.2f} GiB")


def workflow(loader: str, has_lora: bool, seed: int, steps: int) -> Workflow:
    flow = Workflow()
    model = flow.add(loader, unet_name="flux.safetensors", weight_dtype="default")
    if has_lora:
        model = flow.add(
            "LoraLoaderModelOnly", model=model, lora_name="lora.safetensors", strength_model=0.5
        )
    prompt = flow.add("Prompt")
    sources = {"positive": prompt, "negative": prompt, "latent_image": flow.add("Canvas")}
    sampler = {"sampler_name": "euler", "scheduler": "simple", "cfg": 1.0, "denoise": 1.0}
    latent = flow.add("KSampler", model=model, seed=seed, steps=steps, **sources, **sampler)
    flow.keep(latent=latent, model=model)
    return flow


def measure(host: Host, loader: str, has_lora: bool, steps: int) -> Result:
    seconds = []
    for seed in range(1 + WARM_RUNS):
        start = time.perf_counter()
        kept = host.run(workflow(loader, has_lora, seed, steps))  # It ends with a copy to the CPU.
        seconds.append(time.perf_counter() - start)
    on_device = kept["model"].loaded_size()
    return Result(seconds[0], statistics.median(seconds[1:]), on_device, kept["latent"]["samples"])


def measure_mode(
    host: Host, name: str, loader: str, memory: float | None, steps: int
) -> list[Result]:
    """Without the LoRA, and then with it."""
    host.forget()
    ballast = None
    if memory is not None and torch.cuda.is_available():
        size = max(torch.cuda.mem_get_info()[0] - int(memory * GIB), 0)
        ballast = torch.empty(size, dtype=torch.uint8, device="cuda")
    results = []
    for has_lora in (False, True):
        results.append(result := measure(host, loader, has_lora, steps))
        print(
            f"{name + ', LoRA' * has_lora:<20}first run {result.first_run:6.2f} s, "
            f"warm run {result.warm_run:6.3f} s, "
            f"{result.weights_on_device / GIB:5.2f} GiB of weights on the device",
            flush=True,
        )
    del ballast
    return results


def compare(host: Host, memory: float, steps: int) -> int:
    report = Report()
    whole = measure_mode(host, "all fits", "UNETLoader", None, steps)
    paged = measure_mode(host, "libpager", "PagedUNETLoader", memory, steps)
    cases = ["no LoRA", "LoRA"]
    for case, fits, ours in zip(cases, whole, paged, strict=True):
        equal = same_bits(ours.latent, fits.latent) and bool(fits.latent.isfinite().all())
        report.require_equal_bits(equal, f"paged, {case}")
    if torch.cuda.is_available():
        low = measure_mode(host, "low VRAM", "UNETLoader", memory, steps)
        for case, fits, ours, theirs in zip(cases, whole, paged, low, strict=True):
            detail = (
                f"{ours.warm_run / fits.warm_run:.2f} of all fitting; the low-VRAM mode's bits are "
                + ("equal" if same_bits(theirs.latent, fits.latent) else "different")
            )
            ratio = ours.warm_run / theirs.warm_run
            report(f"warm run over low VRAM's, {case}", ratio, "at most", 1.0, detail)
    return report.close()


def main() -> int:
    arguments = parse_arguments()
    host = Host(arguments.comfyui.resolve(), arguments.folder.resolve())
    install(host, arguments)
    return compare(host, arguments.memory, arguments.steps)


if __name__ == "__main__":
    sys.exit(main())
