"""What ComfyUI asks of a paged model's memory, and what stays behind."""

import logging
import os
import re
import shutil
from pathlib import Path
from unittest import mock

import pytest
import torch
from bench.comfyui.server import WorkflowError

from host import Interrupted
from installed_models import comfy
from libpager.torch import stats
from workflows import BUDGET, control_net, generate, kept, reference, same_bits, sample, unet

MIB = 1 << 20


@pytest.fixture
def unlimited(host, monkeypatch):
    monkeypatch.delenv("PAGER_COMFYUI_BUDGET")
    return host


def files_in_ram(kind):
    """The pager's: its frames on the host device, and weights that lie in no file."""
    descriptors = [one for one in Path("/proc/self/fd").iterdir() if one.is_symlink()]
    found = [one.stat() for one in descriptors if re.search(f"memfd:.*{kind}", os.readlink(one))]
    return list({one.st_ino: one.st_size for one in found}.values())


def test_a_second_run_uploads_nothing(unlimited):
    _, patcher = generate(unlimited, lora="first")
    before = stats(patcher.model)
    generate(unlimited, lora="first", seed=1)
    assert stats(patcher.model)["uploaded_bytes"] == before["uploaded_bytes"] > 0
    assert patcher.loaded_size() > 0.99 * patcher.model_size()


def test_unloading_frees_the_device_and_keeps_the_lora(unlimited):
    expected = reference(unlimited, lora="first", seed=1)
    _, patcher = generate(unlimited, lora="first")
    unlimited.memory.unload_all_models()
    assert stats(patcher.model)["device_bytes"] == patcher.loaded_size() == 0
    assert same_bits(generate(unlimited, lora="first", seed=1)[0], expected)
    small = (one.nbytes for key, one in patcher.model.named_parameters() if key in patcher.patches)
    assert stats(patcher.model)["overlay_bytes"] <= sum(one for one in small if one < MIB // 4)
    with mock.patch.object(comfy("lora"), "calculate_weight", side_effect=AssertionError):
        generate(unlimited, lora="first", seed=2)  # What is resident is not patched again.


def test_a_quantized_model_stays_paged_through_patching(host):
    paged_bytes = stats(generate(host, "mixed")[1].model)["model_bytes"]
    patched_bytes = stats(generate(host, "mixed", "first")[1].model)["model_bytes"]
    assert 0.99 * paged_bytes < patched_bytes <= paged_bytes  # Small new scales are not paged.
    assert stats(generate(host, "mixed", seed=1)[1].model)["model_bytes"] == paged_bytes


def test_memory_that_is_asked_back_is_freed_and_taken_again(unlimited):
    _, patcher = generate(unlimited)
    held = patcher.loaded_size()
    freed = patcher.partially_unload(patcher.offload_device, 20 * MIB)
    assert 20 * MIB <= freed < 40 * MIB
    assert patcher.loaded_size() < held - 10 * MIB
    generate(unlimited, seed=1)
    assert patcher.loaded_size() == held


def test_a_node_sees_the_weights_as_free_and_the_server_does_not(unlimited):
    _, patcher = generate(unlimited)
    memory, device = unlimited.memory, patcher.load_device
    figures = stats(patcher.model)
    spare = figures["device_bytes"] - figures["minimum_budget_bytes"]
    unlimited.add_source("Free", "INT", lambda: patcher.get_free_memory(device))
    with (
        mock.patch("psutil.virtual_memory", return_value=mock.Mock(available=1 << 40)),
        mock.patch("torch.cuda.mem_get_info", return_value=(1 << 40, 1 << 41)),
    ):
        [seen] = kept(unlimited, free=lambda flow: flow.add("Free"))
        assert seen - memory.get_free_memory(device) == spare > 50 * MIB
    del unlimited.node_types["Free"]


def test_a_node_that_asks_for_memory_gets_it_freed(unlimited):
    _, patcher = generate(unlimited)
    memory, device, held = unlimited.memory, patcher.load_device, patcher.loaded_size()
    wanted = memory.get_free_memory(device) + held // 2
    unlimited.add_source("Ask", "INT", lambda: len(memory.free_memory(wanted, device)))
    kept(unlimited, unloaded=lambda flow: flow.add("Ask"))
    assert patcher.loaded_size() < held


@pytest.mark.parametrize("name", ["unet", "scaled_fp8", "mixed", "bf16", "unet.gguf"])
def test_the_weights_stay_in_their_file(host, name, require_loader):
    require_loader(name)
    _, patcher = generate(host, name)
    small = sum(one.nbytes + 512 for one in patcher.model.parameters() if one.nbytes < MIB)
    assert sum(files_in_ram("libpager-weights")) <= small < patcher.model_size() / 2


def test_so_do_a_control_nets(host):
    [net] = kept(host, net=control_net)
    host.memory.load_models_gpu([net.control_model_wrapped])
    assert stats(net.control_model)["model_bytes"] > BUDGET
    assert files_in_ram("libpager-weights") == []


def test_forgetting_a_model_leaves_nothing_behind(host):
    generate(host, lora="first")
    assert files_in_ram("pager") != [] or torch.cuda.is_available()
    host.forget()
    assert files_in_ram("pager") == []
    assert host.memory.current_loaded_models == []


def test_a_patch_that_changes_a_shape_is_applied_once_and_undone(host):
    [base] = kept(host, model=unet)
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
        assert same_bits(base.model.get_parameter(key).cpu(), before)


@torch.inference_mode()
def test_what_a_node_writes_to_a_weight_outlasts_a_lora(host):
    def run():
        _, patcher = generate(host)
        for key, weight in patcher.model.named_parameters():
            if key.endswith("attn1.to_v.weight"):
                weight.neg_()
        return [generate(host, lora=lora, seed=1)[0] for lora in ("first", None)]

    with host.unpaged():
        expected = run()
    assert all(map(same_bits, run(), expected))
    assert not same_bits(expected[1], reference(host, seed=1))


@pytest.mark.parametrize("failure", ["interrupt", "bug", "no memory"])
@pytest.mark.parametrize("where", [("lora", "calculate_weight"), ("ops", "run_every_op")])
def test_a_run_that_fails_halfway_leaves_the_next_right(host, failure, where):
    error, shown = {
        "interrupt": (host.memory.InterruptProcessingException(), Interrupted),
        "bug": (ValueError("a node's bug"), WorkflowError),
        "no memory": (torch.OutOfMemoryError("no memory"), WorkflowError),
    }[failure]
    expected = {lora: reference(host, lora=lora) for lora in (None, "first")}
    module, name = comfy(where[0]), where[1]
    for lora in expected:
        generate(host, lora="second")
        outcomes = [mock.DEFAULT] * 20 + [error] * 100
        failing = mock.patch.object(module, name, side_effect=outcomes, wraps=getattr(module, name))
        with failing, pytest.raises(shown):
            generate(host, lora="first")
        latent, patcher = generate(host, lora=lora)
        assert same_bits(latent, expected[lora])
        assert stats(patcher.model)["leases"] == 0


@pytest.mark.parametrize("name", ["unet", "scaled_fp8"])
def test_a_lora_that_finds_no_memory_is_not_left_out(unlimited, name):
    """ComfyUI's adapter would only log it."""
    expected = reference(unlimited, name, "first")
    with (
        mock.patch("torch.mm", side_effect=torch.OutOfMemoryError("no memory")),
        pytest.raises(WorkflowError, match="no memory"),
    ):
        generate(unlimited, name, "first")
    assert same_bits(generate(unlimited, name, "first")[0], expected)


def test_too_small_a_budget_is_explained(host, monkeypatch):
    monkeypatch.setenv("PAGER_COMFYUI_BUDGET", "1MiB")
    with pytest.raises(WorkflowError, match=r"PAGER_COMFYUI_BUDGET: .*smallest"):
        generate(host)


def test_a_file_that_was_overwritten_is_named_with_the_way_out(host):
    original, file = (host.path("diffusion_models", f"{n}.safetensors") for n in ("unet", "live"))
    shutil.copyfile(original, file)
    generate(host, "live")
    with file.open("r+b") as opened:
        opened.seek(-1, os.SEEK_END)
        opened.write(b"x")
    with pytest.raises(
        WorkflowError, match=r"live\.safetensors changed.*Free model and node cache"
    ):
        generate(host, "live", seed=1)
    host.forget()
    shutil.copyfile(original, file)
    assert same_bits(generate(host, "live")[0], reference(host))


def test_a_model_that_cannot_be_paged_is_left_to_comfyui(host, caplog):
    layer = torch.nn.Linear(2, 2)
    layer.register_buffer("mask", torch.eye(2).to_sparse(), persistent=False)
    device = host.memory.get_torch_device()
    patcher = comfy("model_patcher").CoreModelPatcher(layer, device, torch.device("cpu"), 64)
    for _ in range(2):
        patcher.partially_load(device, 1 << 30)
    assert type(layer.weight) is torch.nn.Parameter and layer.weight.device == device
    assert [one.getMessage()[:36] for one in caplog.records if "libpager" in one.getMessage()] == [
        "libpager: leaving Linear to ComfyUI:"
    ]


def test_a_class_that_manages_memory_itself_is_left_to_it(host):
    class Theirs(comfy("model_patcher").ModelPatcher):
        def partially_load(self, *args, **kwargs):
            return "theirs"

    [patcher] = kept(host, model=unet)
    patcher.__class__ = Theirs
    assert patcher.partially_load(patcher.load_device) == "theirs"


@pytest.mark.parametrize("name", ["unet", "mixed"])
def test_with_less_ram_than_the_model_it_runs_from_disk(host, monkeypatch, name):
    expected = reference(host, name, "first")
    monkeypatch.setenv("PAGER_HOST_BUDGET", "48MiB")
    latent, patcher = generate(host, name, "first")
    assert same_bits(latent, expected)
    figures = patcher.paged_weights.budget.stats()
    assert figures["peak_host_bytes"] <= 48 << 20 < figures["disk_bytes"]


def test_a_model_that_is_only_loaded_gets_no_line(host, caplog):
    [patcher] = kept(host, model=unet)
    with caplog.at_level(logging.INFO):
        host.memory.load_models_gpu([patcher])
        kept(host, other=lambda flow: unet(flow, "fp8"))
    assert patcher.paged_weights is not None and "on the device" not in caplog.text


def test_one_line_says_how_a_model_ran(host, caplog):
    with caplog.at_level(logging.INFO):
        kept(host, latent=lambda flow: sample(flow, unet(flow), steps=4))
    [line] = [one.getMessage() for one in caplog.records if "libpager" in one.getMessage()]
    assert "loaded completely" not in caplog.text
    assert re.fullmatch(
        r"libpager: BaseModel: 3\d MiB of \d+ MiB on the device, \d+ MiB streams in a step, "
        r"limited by .*",
        line,
    )
