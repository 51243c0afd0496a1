"""What ComfyUI asks of a paged model's memory, and what stays behind."""

import os
from pathlib import Path
from unittest import mock

import pytest
import torch
from comfyui_host import Workflow, WorkflowError

from installed_models import comfy, reads_mixed_precision
from libpager.torch import stats
from workflows import (
    BUDGET,
    LOADER,
    NODE,
    STOCK,
    control_net,
    generate,
    reference,
    same_bits,
    unet,
)

MIB = 1 << 20


@pytest.fixture
def unlimited(host, monkeypatch):
    monkeypatch.delenv("PAGER_COMFYUI_BUDGET")
    return host


def loaded(host, **makers):
    flow = Workflow()
    flow.keep(**{name: make(flow) for name, make in makers.items()})
    kept = host.run(flow)
    return [kept[name] for name in makers]


def read_every_weight(module):
    for parameter in module.parameters():
        parameter.clone()


def files_in_ram():
    """The pager's: its frames on the host device, and weights that lie in no file."""
    descriptors = Path("/proc/self/fd").iterdir()
    names = [os.readlink(one) for one in descriptors if one.is_symlink()]
    names += Path("/proc/self/maps").read_text().splitlines()
    return [name for name in names if "memfd:" in name and "pager" in name]


def test_a_second_run_uploads_nothing(unlimited):
    _, patcher = generate(unlimited, LOADER, lora="first")
    before = stats(patcher.model)
    generate(unlimited, LOADER, lora="first", seed=1)
    assert stats(patcher.model)["uploaded_bytes"] == before["uploaded_bytes"] > 0
    assert patcher.loaded_size() > 0.99 * patcher.model_size()


def test_unloading_frees_the_device_and_keeps_the_lora(unlimited):
    expected = reference(unlimited, lora="first", seed=1)
    _, patcher = generate(unlimited, LOADER, lora="first")
    unlimited.memory.unload_all_models()
    figures = stats(patcher.model)
    assert figures["device_bytes"] <= figures["minimum_budget_bytes"] < figures["model_bytes"] / 4
    with mock.patch.object(comfy("lora"), "calculate_weight", side_effect=AssertionError):
        assert same_bits(generate(unlimited, LOADER, lora="first", seed=1)[0], expected)


def test_scales_stay_paged_through_loading_and_patching(host):
    if not reads_mixed_precision():
        pytest.skip(f"ComfyUI {host.version} has no mixed precision")
    [patcher] = loaded(host, model=lambda flow: unet(flow, LOADER, "mixed"))
    paged_bytes = stats(patcher.model)["model_bytes"]
    _, patcher = generate(host, LOADER, "mixed", "first")
    assert stats(patcher.model)["model_bytes"] == paged_bytes


def test_offers_and_requests_move_the_budget(unlimited):
    [patcher] = loaded(unlimited, model=lambda flow: unet(flow, LOADER))
    patcher.partially_load(patcher.load_device, 64 * MIB)
    read_every_weight(patcher.model)
    assert stats(patcher.model)["budget_bytes"] == 64 * MIB
    held = patcher.loaded_size()
    assert 48 * MIB < held <= 64 * MIB

    freed = patcher.partially_unload(patcher.offload_device, 20 * MIB)
    assert 20 * MIB <= freed < 30 * MIB
    assert patcher.loaded_size() <= held - 20 * MIB

    held = patcher.loaded_size()
    patcher.partially_load(patcher.load_device, -8 * MIB)
    assert patcher.loaded_size() <= held - 6 * MIB


def test_an_offer_of_nothing_still_runs(unlimited):
    [patcher] = loaded(unlimited, model=lambda flow: unet(flow, LOADER))
    patcher.partially_load(patcher.load_device, 0.1)
    read_every_weight(patcher.model)
    figures = stats(patcher.model)
    assert 0 < figures["peak_device_bytes"] <= figures["minimum_budget_bytes"]


def test_memory_that_is_offered_twice_is_taken_once(unlimited):
    model, control = loaded(
        unlimited, model=lambda flow: unet(flow, LOADER), net=lambda flow: control_net(flow, LOADER)
    )
    for patcher in (model, control.control_model_wrapped):
        patcher.partially_load(patcher.load_device, 40 * MIB)
    assert stats(model.model)["budget_bytes"] == 40 * MIB


def test_memory_that_another_model_took_meanwhile_is_not_taken(unlimited):
    [patcher] = loaded(unlimited, model=lambda flow: unet(flow, LOADER))
    with mock.patch.object(unlimited.memory, "get_free_memory", return_value=1000 * MIB) as free:
        patcher.partially_load(patcher.load_device, 64 * MIB)
        free.return_value -= 24 * MIB
        patcher.pre_run()
        patcher.cleanup()
    assert stats(patcher.model)["budget_bytes"] == 40 * MIB


@pytest.mark.parametrize("way", [LOADER, NODE])
def test_only_a_page_node_keeps_the_weights_in_ram(host, way):
    [patcher] = loaded(host, model=lambda flow: unet(flow, way))
    original = patcher.weights.originals["diffusion_model.time_embed.2.weight"]
    holder = next(
        line
        for line in Path("/proc/self/maps").read_text().splitlines()
        if original.data_ptr() in range(*(int(end, 16) for end in line.split()[0].split("-")))
    )
    assert holder.endswith("unet.safetensors") == (way == LOADER)
    assert any("libpager-weights" in name for name in files_in_ram()) == (way == NODE)


@pytest.mark.parametrize("way", [LOADER, NODE])
def test_removing_the_node_leaves_nothing_behind(host, way):
    expected = reference(host)
    generate(host, way, lora="first")
    # With the Page node gone, this reuses the model that the loader had given to it.
    latent, patcher = generate(host, STOCK)
    assert same_bits(latent, expected)
    assert type(patcher) is comfy("model_patcher").ModelPatcher
    assert {type(parameter) for parameter in patcher.model.parameters()} == {torch.nn.Parameter}
    del patcher
    host.forget()
    assert files_in_ram() == []
    assert host.memory.current_loaded_models == []


def test_a_model_that_has_run_with_a_lora_is_paged_without_it(host):
    expected = reference(host)
    generate(host, STOCK, lora="first")
    assert same_bits(generate(host, NODE)[0], expected)


def test_a_patch_that_changes_a_shape_is_applied_once_and_undone(host):
    [base] = loaded(host, model=lambda flow: unet(flow, LOADER))
    key = "diffusion_model.input_blocks.0.0.weight"
    before = base.model.get_parameter(key).clone()
    wider = base.clone()
    wider.add_patches({key: ("diff", (torch.ones(320, 8, 3, 3), {"pad_weight": True}))})
    for _ in range(2):
        for _ in range(2):
            host.memory.load_models_gpu([wider])
            assert (base.model.get_parameter(key)[:, 4:] == 1).all()
            assert base.model.get_parameter(key).shape == (320, 8, 3, 3)
        host.memory.load_models_gpu([base])
        assert same_bits(base.model.get_parameter(key).clone(), before)


@pytest.mark.parametrize(
    ("budget", "message"),
    [("lots", "PAGER_COMFYUI_BUDGET: .*lots"), ("1MiB", "PAGER_COMFYUI_BUDGET: .*smallest")],
)
def test_a_bad_budget_is_explained_and_can_be_corrected(host, monkeypatch, budget, message):
    expected = reference(host)
    monkeypatch.setenv("PAGER_COMFYUI_BUDGET", budget)
    with pytest.raises(WorkflowError, match=message):
        generate(host, LOADER)
    monkeypatch.setenv("PAGER_COMFYUI_BUDGET", str(BUDGET))
    assert same_bits(generate(host, LOADER)[0], expected)


def test_a_model_that_something_else_manages_is_refused(host):
    class OtherPatcher(comfy("model_patcher").ModelPatcher):
        pass

    cpu = torch.device("cpu")
    host.add_source("OtherLoader", "MODEL", lambda: OtherPatcher(torch.nn.Linear(2, 2), cpu, cpu))
    with pytest.raises(WorkflowError, match=r"OtherPatcher manages.*dynamic VRAM off"):
        loaded(host, model=lambda flow: flow.add("PageModel", model=flow.add("OtherLoader")))


def test_weights_give_way_to_activations_though_comfyui_reserves_nothing(host):
    host.forget()
    with mock.patch.object(host.memory, "extra_reserved_memory", return_value=0):
        [model] = loaded(host, model=lambda flow: unet(flow, LOADER))
    assert stats(model.model)["headroom_bytes"] == 512 * MIB
