"""Mixtures in fp8 and MXFP4: with the Hub's kernels on a GPU, and stand-ins on the CPU."""

import contextlib

import pytest
import torch
from safetensors.torch import load_file, save, save_file
from transformers import AutoConfig, AutoModelForCausalLM, quantizers
from transformers.integrations import finegrained_fp8, mxfp4
from transformers.integrations import hub_kernels as hub

import hub_kernels
import libpager.torch
from libpager.torch import stats
from tiny_models import generate, load_paged, logits, same_bits, same_state, tokens

pytestmark = pytest.mark.usefixtures("cached")


def requantize(source, folder, convert, **quantization):
    config = AutoConfig.from_pretrained(source)
    config.quantization_config, config.dtype = quantization, torch.bfloat16
    config.save_pretrained(folder)
    torch.manual_seed(0)
    tensors = load_file(source / "model.safetensors")
    tensors = dict(one for name in tensors for one in convert(name, tensors[name].bfloat16()))
    # On the CPU a weight keeps its alignment in the file, and the cache takes only aligned ones.
    padding = -len(save(tensors, {"padding": ""})) % 4096
    save_file(tensors, folder / "model.safetensors", {"padding": " " * padding})


def in_fp8(name, weight):
    if not name.endswith("_proj.weight"):
        return [(name, weight)]
    scales = (1 + torch.rand(weight.shape[0] // 128, weight.shape[1] // 128)) / 1024
    return [(name, (weight * 1024).to(torch.float8_e4m3fn)), (f"{name}_scale_inv", scales)]


def in_mxfp4(name, stack):
    if not name.endswith("_proj"):
        return [(name, stack)]
    experts, inputs, outputs = stack.shape
    blocks = torch.randint(256, (experts, outputs, inputs // 32, 16), dtype=torch.uint8)
    return [(f"{name}_blocks", blocks), (f"{name}_scales", blocks[..., 0] % 3 + 118)]


def require(load_kernels):
    try:
        return load_kernels()
    except (ImportError, OSError) as error:
        pytest.skip(f"the Hub's kernels do not load: {error}")


def accept_the_cpu(monkeypatch, quantizer):
    monkeypatch.setattr(quantizer, "validate_environment", lambda *args, **kwargs: None)


def load_plain(folder, device, **options):
    return AutoModelForCausalLM.from_pretrained(folder, device_map=device, **options)


def assert_runs_on_the_cache(paged, plain):
    for length in (1, 40):
        ids = tokens(plain, length)
        assert same_bits(generate(paged, 3, input_ids=ids), generate(plain, 3, input_ids=ids))
    assert logits(plain).isfinite().all()
    assert stats(paged)["experts"]["bank_bytes"] > 0
    assert stats(paged)["peak_device_bytes"] <= stats(paged)["budget_bytes"]


@pytest.mark.filterwarnings("error:.*private RAM")
@pytest.mark.parametrize("implementation", ["auto", "batched_mm", "grouped_mm"])
def test_fp8_experts_move_with_their_scales(saved, device, tmp_path, monkeypatch, implementation):
    if implementation not in finegrained_fp8.ALL_FP8_EXPERTS_FUNCTIONS:
        pytest.skip(f"this transformers has no {implementation}")
    if device == "cpu":
        accept_the_cpu(monkeypatch, quantizers.auto.FineGrainedFP8HfQuantizer)
        monkeypatch.setattr(finegrained_fp8, "load_finegrained_fp8_kernel", lambda: hub_kernels.FP8)
    require(finegrained_fp8.load_finegrained_fp8_kernel)
    requantize(saved("qwen-moe"), tmp_path, in_fp8, quant_method="fp8")
    plain = load_plain(tmp_path, device, experts_implementation=implementation)
    paged = load_paged(tmp_path, device, "90%", experts_implementation=implementation)
    assert paged.model.layers[0].mlp.experts.down_proj.dtype == torch.float8_e4m3fn
    assert_runs_on_the_cache(paged, plain)
    assert same_state(paged, plain)


@pytest.fixture(params=["as in the file", "swizzled"])
def is_swizzled(request, device, monkeypatch):
    """Gives transformers its MXFP4 kernels, with a GeForce's layout or with Hopper's."""
    swizzles = request.param == "swizzled"
    if device == "cpu":
        kernels = hub_kernels.mxfp4(hub_kernels.Swizzled if swizzles else hub_kernels.Strided)
        accept_the_cpu(monkeypatch, quantizers.auto.Mxfp4HfQuantizer)
        monkeypatch.setattr(hub, "get_kernel", lambda *args, **kwargs: kernels)
        monkeypatch.setattr(mxfp4, "get_current_accelerator", lambda: None)
        monkeypatch.setattr(mxfp4, "megablocks_moe_forward", as_on_a_gpu)
        return swizzles
    kernels = require(lambda: hub.get_kernel("kernels-community/gpt-oss-triton-kernels", version=1))
    layouts = kernels.tensor_details.layout
    if not swizzles:
        strided = layouts.StridedLayout, {}
        monkeypatch.setattr(layouts, "make_default_matmul_mxfp4_w_layout", lambda mx_axis: strided)
    elif torch.cuda.get_device_capability()[0] != 9:
        pytest.skip("only Hopper swizzles them")
    return swizzles


def as_on_a_gpu(block, hidden):
    rows = hidden.flatten(0, 1)
    scores = torch.nn.functional.linear(rows, block.router.weight, block.router.bias)
    routing = mxfp4.triton_kernels_hub.routing.routing(scores, block.router.top_k)
    return block.experts.forward_routed(rows, *routing).view_as(hidden), scores


@pytest.fixture
def gpt_oss(saved, tmp_path):
    requantize(saved("wide-gpt-oss"), tmp_path / "model", in_mxfp4, quant_method="mxfp4")
    return tmp_path / "model"


@pytest.mark.filterwarnings("error:.*private RAM")
def test_mxfp4_experts_stay_in_their_files_unless_they_are_swizzled(gpt_oss, device, is_swizzled):
    plain = load_plain(gpt_oss, device)
    warns = pytest.warns(UserWarning, match="private RAM")
    with warns if is_swizzled else contextlib.nullcontext():
        paged = load_paged(gpt_oss, device, "70%")
    assert stats(paged)["model_bytes"] >= libpager.Model(gpt_oss).bytes
    assert_runs_on_the_cache(paged, plain)
    assert same_state(paged, plain)
    libpager.torch.set_budget(paged, stats(paged)["minimum_budget_bytes"])
    assert same_bits(logits(paged), logits(plain))


@pytest.mark.usefixtures("is_swizzled")
@pytest.mark.filterwarnings("ignore:.*private RAM")
def test_an_mxfp4_model_is_paged_after_loading_saved_and_released(gpt_oss, device, tmp_path):
    plain = load_plain(gpt_oss, device)
    paged = libpager.torch.page(load_plain(gpt_oss, device), "70%", device)
    assert_runs_on_the_cache(paged, plain)
    if hasattr(mxfp4, "Mxfp4GptOssMLP"):  # Before that, transformers saved only one size.
        load_paged(gpt_oss, device, "70%").save_pretrained(tmp_path / "again")
        assert same_bits(logits(load_plain(tmp_path / "again", device)), logits(plain))
    assert same_bits(logits(libpager.torch.release(paged).to(device)), logits(plain))
