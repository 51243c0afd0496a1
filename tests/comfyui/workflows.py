"""Parts of workflows. Each loads in one of three ways: STOCK, LOADER or NODE."""

import torch
from comfyui_host import Workflow

BUDGET = 32 << 20
STOCK, LOADER, NODE = "ComfyUI's loader", "a paged loader", "a Page node"


def load(flow, way, loader, paging_node, socket, **inputs):
    loaded = flow.add(f"Paged{loader}" if way == LOADER else loader, **inputs)
    return flow.add(paging_node, **{socket: loaded}) if way == NODE else loaded


def unet(flow, way, name="unet"):
    inputs = {"unet_name": f"{name}.safetensors", "weight_dtype": "default"}
    return load(flow, way, "UNETLoader", "PageModel", "model", **inputs)


def control_net(flow, way):
    inputs = {"control_net_name": "control.safetensors"}
    return load(flow, way, "ControlNetLoader", "PageControlNet", "control_net", **inputs)


def with_lora(flow, model, name):
    if name is None:
        return model
    inputs = {"lora_name": f"{name}.safetensors", "strength_model": 1.0}
    return flow.add("LoraLoaderModelOnly", model=model, **inputs)


def sample(flow, model, seed=0, prompt=None):
    prompt = prompt or flow.add("FixedPrompt")
    return flow.add(
        "KSampler",
        model=model,
        positive=prompt,
        negative=prompt,
        latent_image=flow.add("EmptyLatentImage", width=64, height=64, batch_size=1),
        seed=seed,
        steps=2,
        cfg=1.0,
        sampler_name="euler",
        scheduler="simple",
        denoise=1.0,
    )


def generate(host, way, name="unet", lora=None, seed=0):
    """The latent, and the patcher that made it."""
    flow = Workflow()
    model = with_lora(flow, unet(flow, way, name), lora)
    flow.keep(latent=sample(flow, model, seed), model=model)
    kept = host.run(flow)
    return kept["latent"]["samples"], kept["model"]


_references = {}


def reference(host, name="unet", lora=None, seed=0):
    """From ComfyUI alone, with the model freshly loaded. It unloads everything."""
    key = name, lora, seed
    if key not in _references:
        host.forget()
        _references[key] = generate(host, STOCK, *key)[0]
        host.forget()
    return _references[key]


def same_bits(actual, expected):
    assert expected.isfinite().all() and expected.std() > 0
    return torch.equal(*(one.contiguous().view(torch.uint8) for one in (actual, expected)))
