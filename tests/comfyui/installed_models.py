"""A shallow Stable Diffusion 1.5 with random weights, in each form that the tests load."""

import importlib
import itertools
import json
from pathlib import Path

import gguf
import torch
from bench.comfyui.weights import linear_layers, prefixed, random_lora, random_weights, save

UNET = {
    "image_size": 32,
    "in_channels": 4,
    "model_channels": 320,
    "channel_mult": [1, 1],
    "num_res_blocks": [1, 1],
    "transformer_depth": [1, 1],
    "transformer_depth_output": [1, 1, 1, 1],
    "transformer_depth_middle": 1,
    "context_dim": 768,
    "num_heads": 8,
    "use_spatial_transformer": True,
}
VAE = {
    "double_z": True,
    "z_channels": 4,
    "resolution": 256,
    "in_channels": 3,
    "out_ch": 3,
    "ch": 128,
    "ch_mult": [1, 2, 4],
    "num_res_blocks": 2,
    "attn_resolutions": [],
}


def comfy(name):
    return importlib.import_module(f"comfy.{name}")


def install(host):
    # In the dtypes that ComfyUI would choose, so that it converts nothing.
    dtype = host.memory.unet_dtype()
    network = comfy("ldm.modules.diffusionmodules.openaimodel").UNetModel
    unet = random_weights(lambda: network(out_channels=4, **UNET), dtype)
    control = random_weights(lambda: comfy("cldm.cldm").ControlNet(hint_channels=3, **UNET), dtype)
    clip = random_weights(text_encoder, torch.float16)
    autoencoder = comfy("ldm.models.autoencoder").AutoencoderKL
    vae = random_weights(lambda: autoencoder(ddconfig=VAE, embed_dim=4), torch.float32)

    def write(kind, name, *contents):
        save(host.path(kind, f"{name}.safetensors"), *contents)

    write("diffusion_models", "unet", unet)
    write("controlnet", "control", control)
    write("text_encoders", "clip", clip)
    write("vae", "vae", vae)
    write(
        "checkpoints",
        "whole",
        prefixed("model.diffusion_model.", unet)
        | prefixed("cond_stage_model.transformer.", clip)
        | prefixed("first_stage_model.", vae),
    )

    layers = linear_layers(unet, "transformer_blocks")
    write("diffusion_models", "fp8", {k: v.to(torch.float8_e4m3fn) for k, v in unet.items()})
    write("diffusion_models", "scaled_fp8", unet | scaled_fp8(layers))
    write("diffusion_models", "mixed", *mixed_precision(unet, layers))
    # ComfyUI converts this one as it loads it.
    write("diffusion_models", "bf16", {k: v.to(torch.bfloat16) for k, v in unet.items()})
    write_gguf(host.path("diffusion_models", "unet.gguf"), unet, layers)

    for seed, name in enumerate(["first", "second"]):
        lora = random_lora(layers, "diffusion_model.", seed)
        lora |= random_lora(linear_layers(clip, "q_proj"), "text_encoders.clip_l.transformer.", 0)
        write("loras", name, lora)

    torch.manual_seed(0)
    context, image = torch.randn(1, 77, 768), torch.rand(1, 64, 64, 3)
    host.add_source("FixedPrompt", "CONDITIONING", lambda: [[context, {}]])
    host.add_source("FixedImage", "IMAGE", lambda: image)


def write_gguf(path, weights, layers, architecture="sd1"):
    """Layers take turns at three of ggml's types, and the other tensors are plain."""
    kinds = gguf.GGMLQuantizationType
    turns = dict(zip(layers, itertools.cycle([kinds.Q8_0, kinds.Q4_0, kinds.F16])))
    writer = gguf.GGUFWriter(path, architecture)
    for name, tensor in weights.items():
        kind = turns.get(name.removesuffix(".weight"), kinds.F16 if tensor.dim() > 1 else kinds.F32)
        writer.add_tensor(name, gguf.quantize(tensor.float().numpy(), kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def install_t5_gguf(host):
    """Its table of tokens is quantized too, as in published files."""
    module = comfy("text_encoders.t5")
    config = json.loads(Path(module.__file__).with_name("t5_config_base.json").read_text())
    t5 = random_weights(
        lambda: module.T5(config, None, None, comfy("ops").manual_cast), torch.float16
    )
    layers = [name for name in linear_layers(t5) if "relative_attention_bias" not in name]
    layers.sort(key=lambda name: name != "shared")
    write_gguf(host.path("text_encoders", "t5.gguf"), t5, layers, "t5encoder")


def text_encoder():
    module = comfy("clip_model")
    config = json.loads(Path(module.__file__).with_name("sd1_clip_config.json").read_text())
    return module.CLIPTextModel(config, None, None, comfy("ops").manual_cast)


def scaled_fp8(layers):
    tensors = {"scaled_fp8": torch.empty(0, dtype=torch.float8_e4m3fn)}
    for name, weight in layers.items():
        # A patch gives it a scale in float32.
        scale = (weight.abs().max() / 400).bfloat16()
        tensors[f"{name}.weight"] = (weight / scale).to(torch.float8_e4m3fn)
        tensors[f"{name}.scale_weight"] = scale
    return tensors


def mixed_precision(unet, layers):
    """Layers take turns at each of ComfyUI's formats."""
    quantization = comfy("quant_ops")
    # ComfyUI tells the model by the shape of to_k, and the 4-bit weights need wide layers.
    layers = {name: weight for name, weight in layers.items() if not name.endswith("attn2.to_k")}
    four_bit = [name for name in quantization.QUANT_ALGOS if name.startswith(("convrot", "asym"))]
    wide = itertools.cycle(four_bit)
    narrow = itertools.cycle(name for name in quantization.QUANT_ALGOS if name not in four_bit)
    formats = {name: next(narrow if one.shape[1] % 256 else wide) for name, one in layers.items()}
    tensors = dict(unet)
    for layer, name in formats.items():
        layout = quantization.QUANT_ALGOS[name]["comfy_tensor_layout"]
        weight = layers[layer].bfloat16()
        packed = quantization.QuantizedTensor.from_float(weight, layout, scale="recalculate")
        tensors |= packed.state_dict(f"{layer}.weight")
    # A GPU cannot multiply two e5m2 matrices, and ComfyUI would try.
    return tensors, {
        layer: {"format": name, "full_precision_matrix_mult": name == "float8_e5m2"}
        for layer, name in formats.items()
    }
