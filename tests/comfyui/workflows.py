"""Parts of workflows, all of stock nodes."""

import torch

from host import Workflow

BUDGET = 32 << 20


def unet(flow, name="unet"):
    if name.endswith(".gguf"):
        return flow.add("UnetLoaderGGUF", unet_name=name)
    file, _, dtype = name.partition(" as ")
    return flow.add("UNETLoader", unet_name=f"{file}.safetensors", weight_dtype=dtype or "default")


def control_net(flow):
    return flow.add("ControlNetLoader", control_net_name="control.safetensors")


def with_lora(flow, model, *names):
    for name in filter(None, names):
        inputs = {"lora_name": f"{name}.safetensors", "strength_model": 1.0}
        model = flow.add("LoraLoaderModelOnly", model=model, **inputs)
    return model


def sample(flow, model, seed=0, prompt=None, steps=2):
    prompt = prompt or flow.add("FixedPrompt")
    return flow.add(
        "KSampler",
        model=model,
        positive=prompt,
        negative=prompt,
        latent_image=flow.add("EmptyLatentImage", width=64, height=64, batch_size=1),
        seed=seed,
        steps=steps,
        cfg=1.0,
        sampler_name="euler",
        scheduler="simple",
        denoise=1.0,
    )


def kept(host, **makers):
    """Runs a workflow of what each makes, and returns their outputs."""
    flow = Workflow()
    flow.keep(**{name: make(flow) for name, make in makers.items()})
    outputs = host.run(flow)
    return [outputs[name] for name in makers]


def generate(host, name="unet", lora=None, seed=0):
    """The latent, and the patcher that made it."""
    flow = Workflow()
    model = with_lora(flow, unet(flow, name), lora)
    flow.keep(latent=sample(flow, model, seed), model=model)
    outputs = host.run(flow)
    return outputs["latent"]["samples"], outputs["model"]


_references = {}


def reference(host, name="unet", lora=None, seed=0):
    """From ComfyUI alone, with the model freshly loaded. It may unload everything."""
    key = name, lora, seed
    if key not in _references:
        with host.unpaged():
            _references[key] = generate(host, *key)[0]
    return _references[key]


def same_bits(actual, expected):
    assert expected.isfinite().all() and expected.std() > 0
    return torch.equal(*(one.contiguous().view(torch.uint8) for one in (actual, expected)))
