"""A workflow of stock nodes gives the same bits with libpager as without it."""

import hashlib
import shutil
from pathlib import Path

import pytest
import safetensors.torch
import torch
from bench.comfyui.weights import random_weights

from host import Workflow
from installed_models import comfy, install_t5_gguf
from libpager.torch import stats
from workflows import (
    BUDGET,
    control_net,
    generate,
    kept,
    reference,
    same_bits,
    sample,
    unet,
    with_lora,
)

FORMATS = ["unet", "fp8", "scaled_fp8", "mixed", "bf16", "unet as fp8_e4m3fn", "unet.gguf"]


def streamed(module, budget=BUDGET):
    figures = stats(module)
    return figures["peak_device_bytes"] <= budget < figures["uploaded_bytes"]


def compare(host, run):
    """What `run` returns with libpager, and without it."""
    with host.unpaged():
        expected = run()
    return run(), expected


def compare_latents(host, make):
    return compare(host, lambda: kept(host, latent=make)[0]["samples"])


@pytest.mark.parametrize("lora", [None, "first"])
def test_two_runs(host, lora):
    expected = [reference(host, lora=lora, seed=seed) for seed in range(2)]
    for seed in range(2):
        latent, patcher = generate(host, lora=lora, seed=seed)
        assert same_bits(latent, expected[seed])
    assert streamed(patcher.model)


@pytest.fixture(params=["room", "no room"])
def has_room(host, request, monkeypatch):
    """For patches of converted weights, in RAM."""
    if request.param == "no room":
        monkeypatch.setattr("libpager_comfyui.weights.PagedWeights.has_room_for", lambda *_: False)
    return request.param == "room"


@pytest.mark.parametrize("name", FORMATS)
def test_loras_come_and_go(host, name, require_loader, caplog):
    require_loader(name)
    caplog.set_level("INFO")
    expected = {lora: reference(host, name, lora) for lora in (None, "first")}
    assert not same_bits(expected[None], expected["first"])
    for lora in (None, "first", None, "first"):
        latent, patcher = generate(host, name, lora)
        assert same_bits(latent, expected[lora])
        assert lora is not None or stats(patcher.model)["overlay_bytes"] == 0
    assert streamed(patcher.model) and "not paged" not in caplog.text
    assert ("weights were patched" in caplog.text) == (not name.endswith(".gguf"))


def test_a_lora_whose_file_is_rewritten_stays_as_it_was_loaded(host):
    [folder] = {path.parent for path in host.base.rglob("first.safetensors")}
    file = Path(shutil.copy(folder / "first.safetensors", folder / "in_training.safetensors"))
    expected = [reference(host, lora="first", seed=seed) for seed in range(3)]
    for seed, content in enumerate([(folder / "second.safetensors").read_bytes(), b"", b""]):
        assert same_bits(generate(host, lora="in_training", seed=seed)[0], expected[seed])
        file.write_bytes(content)


def test_clones_with_different_loras_in_one_workflow(host):
    loras = ["first", "second", None]
    expected = [reference(host, lora=lora) for lora in loras]
    assert not same_bits(expected[0], expected[1])
    flow = Workflow()
    model = unet(flow)
    flow.keep(**{str(lora): sample(flow, with_lora(flow, model, lora)) for lora in loras})
    outputs = host.run(flow)
    for lora, latent in zip(loras, expected, strict=True):
        assert same_bits(outputs[str(lora)]["samples"], latent)


def test_stacked_loras(host):
    def make(flow):
        return sample(flow, with_lora(flow, unet(flow), "first", "second"))

    assert same_bits(*compare_latents(host, make))


@pytest.mark.parametrize("is_scheduled", [False, True])
@pytest.mark.parametrize("lora", [None, "second"])
def test_a_lora_that_a_prompt_brings(host, is_scheduled, lora, has_room):
    def make(flow):
        strengths = {"strength_model": 1.0, "strength_clip": 0.0}
        hooks = flow.add("CreateHookLora", lora_name="first.safetensors", **strengths)
        if is_scheduled:
            first = flow.add("CreateHookKeyframe", strength_mult=1.0, start_percent=0.0)
            frames = flow.add(
                "CreateHookKeyframe", strength_mult=0.3, start_percent=0.4, prev_hook_kf=first
            )
            hooks = flow.add("SetHookKeyframes", hooks=hooks, hook_kf=frames)
        properties = {"strength": 1.0, "set_cond_area": "default", "hooks": hooks}
        prompt = flow.add(
            "ConditioningSetProperties", cond_NEW=flow.add("FixedPrompt"), **properties
        )
        return sample(flow, with_lora(flow, unet(flow), lora), prompt=prompt)

    plain = reference(host, lora=lora)
    latent, expected = compare_latents(host, make)
    assert same_bits(latent, expected) and not same_bits(latent, plain)
    assert same_bits(generate(host, lora=lora)[0], plain)


@pytest.mark.parametrize("name", ["unet", "bf16", "unet as fp8_e4m3fn"])
def test_a_merge_of_a_model_with_its_own_clone(host, name, has_room):
    def make(flow):
        model = unet(flow, name)
        other = with_lora(flow, model, "first")
        return sample(flow, flow.add("ModelMergeSimple", model1=model, model2=other, ratio=0.5))

    latent, expected = compare_latents(host, make)
    assert same_bits(latent, expected)
    host.forget()
    generate(host, name, "first")  # The weights that the merge reads then hold the LoRA already.
    assert same_bits(kept(host, latent=make)[0]["samples"], expected)


def test_a_merge_outlasts_a_lora_on_the_model_that_it_reads(host):
    def run():
        for seed in range(2):
            flow = Workflow()
            first, second = unet(flow), unet(flow, "bf16")
            merged = flow.add("ModelMergeSimple", model1=first, model2=second, ratio=0.3)
            used = merged if seed else with_lora(flow, second, "first")
            flow.keep(merged=merged, latent=sample(flow, used, seed))
            latent = host.run(flow)["latent"]["samples"]
        return latent

    assert same_bits(*compare(host, run))


def test_a_control_net_shares_the_budget(host):
    def run():
        flow = Workflow()
        control, model = control_net(flow), with_lora(flow, unet(flow), "first")
        inputs = {"conditioning": flow.add("FixedPrompt"), "image": flow.add("FixedImage")}
        prompt = flow.add("ControlNetApply", control_net=control, strength=1.0, **inputs)
        flow.keep(latent=sample(flow, model, prompt=prompt), control=control, model=model)
        return host.run(flow)

    uncontrolled = reference(host, lora="first")
    outputs, expected = compare(host, run)
    assert same_bits(outputs["latent"]["samples"], expected["latent"]["samples"])
    assert not same_bits(outputs["latent"]["samples"], uncontrolled)
    modules = outputs["model"].model, outputs["control"].control_model
    assert all(map(streamed, modules))
    assert sum(stats(module)["device_bytes"] for module in modules) <= BUDGET


def from_checkpoint(flow):
    loaded = flow.add("CheckpointLoaderSimple", ckpt_name="whole.safetensors")
    return loaded, loaded(1), loaded(2)


def from_parts(flow):
    return (
        unet(flow),
        flow.add("CLIPLoader", clip_name="clip.safetensors", type="stable_diffusion"),
        flow.add("VAELoader", vae_name="vae.safetensors"),
    )


def from_the_earlier_nodes(flow):
    loaded = flow.add("PagedCheckpointLoaderSimple", ckpt_name="whole.safetensors")
    return (
        flow.add("PageModel", model=loaded),
        flow.add("PageCLIP", clip=loaded(1)),
        flow.add("PagedVAELoader", vae_name="vae.safetensors"),
    )


def with_a_lora_on_both(flow, parts):
    model, clip, vae = parts(flow)
    lora = {"lora_name": "first.safetensors", "strength_model": 1.0, "strength_clip": 1.0}
    model = flow.add("LoraLoader", model=model, clip=clip, **lora)
    return model, model(1), vae


@pytest.fixture
def wider_budget(host, monkeypatch):
    """The text encoder's table alone takes 72 MiB."""
    monkeypatch.setenv("PAGER_COMFYUI_BUDGET", str(3 * BUDGET))
    return 3 * BUDGET


@pytest.mark.parametrize("parts", [from_checkpoint, from_parts, from_the_earlier_nodes])
def test_from_text_to_image(host, parts, wider_budget):
    def run():
        flow = Workflow()
        model, clip, vae = with_a_lora_on_both(flow, parts)
        prompt = flow.add("CLIPTextEncode", clip=clip, text="a lighthouse")
        image = flow.add("VAEDecode", vae=vae, samples=sample(flow, model, prompt=prompt))
        flow.keep(image=image, prompt=prompt, clip=clip, vae=vae)
        return host.run(flow)

    outputs, expected = compare(host, run)
    assert same_bits(outputs["prompt"][0][0], expected["prompt"][0][0])
    assert same_bits(outputs["image"], expected["image"])
    assert streamed(outputs["clip"].cond_stage_model, wider_budget)
    assert stats(outputs["vae"].first_stage_model)["uploaded_bytes"] > 0


def test_a_text_encoder_in_gguf(host, require_loader, monkeypatch):
    require_loader("t5.gguf")
    install_t5_gguf(host)
    budget = 64 << 20
    monkeypatch.setenv("PAGER_COMFYUI_BUDGET", str(budget))

    def run():
        flow = Workflow()
        clip = flow.add("CLIPLoaderGGUF", clip_name="t5.gguf", type="stable_audio")
        flow.keep(prompt=flow.add("CLIPTextEncode", clip=clip, text="a lighthouse"), clip=clip)
        return host.run(flow)

    outputs, expected = compare(host, run)
    assert same_bits(outputs["prompt"][0][0], expected["prompt"][0][0])
    assert streamed(outputs["clip"].cond_stage_model, budget)


def test_a_vae_that_comfyui_never_offloads(host, monkeypatch):
    monkeypatch.delenv("PAGER_COMFYUI_BUDGET")
    weights = random_weights(comfy("ldm.audio.autoencoder").AudioOobleckVAE, torch.float32)
    latent = torch.randn(1, 64, 2)

    def run():
        with torch.inference_mode():
            vae = comfy("sd").VAE(sd=dict(weights))
            assert vae.disable_offload
            return vae.decode(latent), vae.first_stage_model

    (sound, module), (expected, _) = compare(host, run)
    assert same_bits(sound, expected) and stats(module)["uploaded_bytes"] > 0


def saved_files(host, folder, add_saving):
    import folder_paths

    folder_paths.set_output_directory(str(folder))
    flow = Workflow()
    add_saving(flow)
    host.run(flow)
    digests = {}
    for file in folder.iterdir():
        tensors = safetensors.torch.load_file(file)  # Its metadata holds the workflow.
        tensors.pop("text_projection.weight", None)  # No checkpoint has it, so it is random.
        for name, tensor in tensors.items():
            digests[file.name, name] = hashlib.sha256(safetensors.torch.save({"": tensor})).digest()
        file.unlink()
    return digests


@pytest.mark.parametrize("name", ["unet", "scaled_fp8", "mixed", "bf16"])
def test_a_saved_model(host, tmp_path, name, has_room):
    def add_saving(flow):
        model = with_lora(flow, unet(flow, name), "first")
        flow.add("ModelSave", model=model, filename_prefix="saved")

    saved, expected = compare(host, lambda: saved_files(host, tmp_path, add_saving))
    assert saved == expected != {}


def test_the_other_saving_nodes(host, tmp_path, wider_budget):
    def add_saving(flow):
        model, clip, vae = with_a_lora_on_both(flow, from_checkpoint)
        flow.add("CheckpointSave", model=model, clip=clip, vae=vae, filename_prefix="whole")
        flow.add("CLIPSave", clip=clip, filename_prefix="clip")
        flow.add("VAESave", vae=vae, filename_prefix="vae")

    def run():
        flow = Workflow()  # A VAE is paged only once it has run.
        _, _, vae = from_checkpoint(flow)
        flow.keep(latent=flow.add("VAEEncode", vae=vae, pixels=flow.add("FixedImage")))
        host.run(flow)
        return saved_files(host, tmp_path, add_saving)

    saved, expected = compare(host, run)
    assert saved == expected and len({file for file, _ in saved}) == 3


def test_a_compiled_model(host, has_room):
    """The backend that fuses nothing, so that its bits are the plain model's."""
    from comfy_api.torch_helpers import set_torch_compile_wrapper

    expected = {lora: reference(host, lora=lora) for lora in (None, "first")}
    [base] = kept(host, model=unet)
    compiled = base.clone(disable_dynamic=True)
    set_torch_compile_wrapper(model=compiled, backend="aot_eager")
    host.add_source("Compiled", "MODEL", lambda: compiled)
    for lora in (None, "first"):
        flow = Workflow()
        flow.keep(latent=sample(flow, with_lora(flow, flow.add("Compiled"), lora)))
        assert same_bits(host.run(flow)["latent"]["samples"], expected[lora])
    assert streamed(base.model)
    del host.node_types["Compiled"]
