"""Quantized weights page in their packed form."""

import functools
import types

import pytest
import torch
from safetensors.torch import load_file
from torch import nn
from torch.nn import functional
from transformers import AutoModelForCausalLM, BitsAndBytesConfig, TorchAoConfig

import libpager
from libpager.torch import page, release, revert, stats
from tiny_models import (
    Stack,
    build,
    load_paged,
    logits,
    resident_weights,
    same_bits,
    same_state,
    tokens,
    twins,
)


class Scaled(nn.Module):
    """An 8-bit weight and its scales, as parameters or as buffers."""

    def __init__(self, inputs, outputs, dtype, as_buffers):
        super().__init__()
        values = {"weight": (torch.randn(outputs, inputs) * 30).to(dtype)}
        values["weight_scale"] = torch.rand(outputs, 1) / 1000
        for name, value in values.items():
            if as_buffers:
                self.register_buffer(name, value)
            else:
                setattr(self, name, nn.Parameter(value, requires_grad=False))

    def forward(self, x):
        return functional.linear(x, self.weight.to(x.dtype) * self.weight_scale)


def scaled(dtype, as_buffers):
    return Stack(1024, linear=lambda *sizes: Scaled(*sizes, dtype, as_buffers))


def torchao(config):
    quantization = pytest.importorskip("torchao.quantization")
    module = Stack(1024)
    quantization.quantize_(module, getattr(quantization, config)())
    return module


def comfy_kitchen(layout):
    tensors = pytest.importorskip("comfy_kitchen.tensor")
    module = Stack(1024).bfloat16()
    for layer in module.modules():
        if isinstance(layer, nn.Linear):
            packed = tensors.QuantizedTensor.from_float(layer.weight.detach(), layout)
            layer.weight = nn.Parameter(packed, requires_grad=False)
    return module


MODULES = {
    "int8": lambda: scaled(torch.int8, as_buffers=False),
    "int8 buffers": lambda: scaled(torch.int8, as_buffers=True),
    "fp8": lambda: scaled(torch.float8_e4m3fn, as_buffers=False),
    "torchao int8": lambda: torchao("Int8WeightOnlyConfig"),
    "torchao int8 activations": lambda: torchao("Int8DynamicActivationInt8WeightConfig"),
    "torchao fp8": lambda: torchao("Float8WeightOnlyConfig"),
    "comfy-kitchen fp8": lambda: comfy_kitchen("TensorCoreFP8Layout"),
    "comfy-kitchen nvfp4": lambda: comfy_kitchen("TensorCoreNVFP4Layout"),
}


@pytest.mark.parametrize("name", MODULES)
@torch.no_grad()
def test_same_bits_from_a_byte_a_value(device, name):
    def make():
        torch.manual_seed(0)
        return MODULES[name]()

    plain, module = make().to(device), page(make(), "40%", device)
    rows = 2 if device == "cpu" else 32  # Most CPUs multiply these types very slowly.
    expected = plain.run(device, rows)
    assert expected.isfinite().all()
    for _ in range(3):
        assert same_bits(module.run(device, rows), expected)
    assert isinstance(module.blocks[0].up.weight, type(plain.blocks[0].up.weight))
    figures, values = stats(module), 12 * 2 * 1024 * 2048
    assert 0.5 * values < figures["model_bytes"] < 1.05 * values
    assert figures["peak_device_bytes"] <= 0.4 * figures["model_bytes"]
    assert same_bits(release(module).to(device).run(device, rows), expected)


@pytest.mark.filterwarnings("ignore:.*private RAM")
def test_a_model_that_transformers_quantizes(saved, device):
    quantization = pytest.importorskip("torchao.quantization")
    options = {"quantization_config": TorchAoConfig(quantization.Int8WeightOnlyConfig())}
    plain = load_quantized(saved("llama"), device, **options)
    paged = load_paged(saved("llama"), device, "75%", **options)
    assert same_bits(logits(paged), logits(plain))
    assert stats(paged)["model_bytes"] < 0.3 * libpager.Model(saved("llama")).bytes


BITSANDBYTES = {
    "nf4": {"load_in_4bit": True, "bnb_4bit_quant_type": "nf4"},
    "nested nf4": {"load_in_4bit": True, "bnb_4bit_use_double_quant": True},
    "int8": {"load_in_8bit": True},
}


@pytest.fixture(params=BITSANDBYTES, scope="module")
def bitsandbytes(request, saved, device, tmp_path_factory):
    """The folder of a quantized model, and the options with which it was made of the Llama."""
    pytest.importorskip("bitsandbytes")
    config = BitsAndBytesConfig(**BITSANDBYTES[request.param], bnb_4bit_compute_dtype="bfloat16")
    options = {"quantization_config": config, "dtype": torch.bfloat16}
    folder = tmp_path_factory.mktemp("bitsandbytes")
    load_quantized(saved("wide-llama"), device, **options).save_pretrained(folder)
    return folder, options


def load_quantized(folder, device, **options):
    return AutoModelForCausalLM.from_pretrained(folder, device_map=device, **options)


@pytest.mark.filterwarnings("error:.*private RAM", "ignore:.*will be cast")
def test_bitsandbytes_from_its_files(bitsandbytes, device):
    plain, paged = (
        load_quantized(bitsandbytes[0], device),
        load_paged(bitsandbytes[0], device, "50%"),
    )
    assert stats(paged)["model_bytes"] > 0.95 * libpager.Model(bitsandbytes[0]).bytes
    for length in (1, 5, 1):
        assert same_bits(logits(paged, length), logits(plain, length))
    assert stats(paged)["uploaded_bytes"] > stats(paged)["model_bytes"]
    assert resident_weights(paged) == []
    assert same_state(paged, plain)
    released = release(paged).state_dict().values()
    assert all(map(same_bits, released, (one.cpu() for one in plain.state_dict().values())))


@pytest.mark.filterwarnings("ignore:.*private RAM", "ignore:.*will be cast")
def test_qlora_on_a_model_that_is_quantized_as_it_loads(bitsandbytes, saved, device):
    peft = pytest.importorskip("peft")
    options, results = bitsandbytes[1] | {"attn_implementation": "eager"}, []
    for load in (load_quantized, functools.partial(load_paged, budget="50%")):
        model = load(saved("wide-llama"), device, **options)
        model = peft.prepare_model_for_kbit_training(model).train()
        torch.manual_seed(0)
        config = peft.LoraConfig(target_modules=["q_proj", "up_proj"], init_lora_weights=False)
        model = peft.get_peft_model(model, config)
        model(tokens(model), labels=tokens(model)).loss.backward()
        results.append([one.grad for one in model.parameters() if one.requires_grad])
    assert len(results[0]) == 16
    assert all(map(same_bits, *results))
    assert all("lora" in name for name in resident_weights(model))


@pytest.mark.filterwarnings("error:.*private RAM")
@pytest.mark.parametrize("scheme", ["W4A16", "W8A8"])
def test_compressed_tensors_stay_compressed(device, tmp_path, scheme):
    library = pytest.importorskip("compressed_tensors")
    model = build("wide-llama")
    schemes = library.quantization
    config = schemes.QuantizationConfig(config_groups={scheme: ["Linear"]}, ignore=["lm_head"])
    schemes.apply_quantization_config(model, config)
    for name, tensor in model.named_parameters():
        if name.endswith(("_scale", "zero_point")):
            tensor.data.fill_(0.01 if name.endswith("_scale") else 0)
    compressor = library.ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    model.save_pretrained(tmp_path)
    compressor.update_config(tmp_path)

    plain, paged = load_quantized(tmp_path, device), load_paged(tmp_path, device, "50%")
    expected = logits(plain)
    assert same_bits(logits(paged), expected)
    assert resident_weights(paged) == []
    assert stats(paged)["model_bytes"] <= libpager.Model(tmp_path).bytes
    paged.model.layers[0].mlp.up_proj.weight.data.mul_(2)
    assert resident_weights(paged) == []
    assert not same_bits(logits(paged), expected)
    revert(paged)
    assert same_bits(logits(paged), expected)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch sees no CUDA device")
@torch.no_grad()
def test_comfy_kitchens_cuda_kernels_outside_any_operator():
    kitchen = pytest.importorskip("comfy_kitchen")
    if not kitchen.list_backends().get("cuda", {}).get("available"):
        pytest.skip("comfy-kitchen has no CUDA back end here")

    class Int8(Scaled):
        def forward(self, x):
            return kitchen.backends.cuda.int8_linear(x, self.weight, self.weight_scale)

    def make():
        module = Stack(1024, linear=lambda *sizes: Int8(*sizes, torch.int8, as_buffers=False))
        for block in module.blocks:
            block.norm.bfloat16()
            block.gain = block.gain.bfloat16()
        return module

    plain, paged = twins("cuda", make)
    expected = plain.run("cuda")
    assert expected.isfinite().all()
    assert all(same_bits(paged.run("cuda"), expected) for _ in range(3))


@pytest.mark.filterwarnings("ignore:.*Merge lora", "ignore:.*will be cast")
def test_a_lora_that_is_merged_into_bitsandbytes_stays_paged_and_reverts(bitsandbytes, device):
    peft = pytest.importorskip("peft")
    merged = []
    for load in (load_quantized, functools.partial(load_paged, budget="50%")):
        model = load(bitsandbytes[0], device)
        first = logits(model)
        torch.manual_seed(0)
        config = peft.LoraConfig(target_modules=["q_proj", "up_proj"], init_lora_weights=False)
        model = peft.get_peft_model(model, config).merge_and_unload()
        merged.append(logits(model))
    assert same_bits(*merged)
    assert not same_bits(merged[1], first)
    assert resident_weights(model) == []
    revert(model)
    assert same_bits(logits(model), first)


@torch.no_grad()
def test_revert_restores_the_state_of_a_weight_that_reordered_itself(device):
    """As bitsandbytes does on a CPU with AVX-512 BF16, which the tests may not have."""

    class Reordering(nn.Parameter):
        pass

    layer = nn.Linear(64, 64)
    values = layer.weight.detach().clone()
    layer.weight = Reordering(values.clone())
    layer.weight.state = types.SimpleNamespace(scale=torch.ones(1), order="rows")
    state = page(layer, device=device).weight.state
    layer.weight.data = layer.weight.data.flip(0)
    state.scale, state.order, state.note = state.scale * 2, "reversed", "added"
    revert(layer)
    assert same_bits(layer.weight.data.cpu(), values)
    assert vars(state) == {"scale": torch.ones(1, device=device), "order": "rows"}


@pytest.mark.filterwarnings("ignore:.*private RAM")
def test_a_torchao_model_saves_the_same_file(saved, device, tmp_path):
    quantization = pytest.importorskip("torchao.quantization")
    for name, load in (
        ("plain", load_quantized),
        ("paged", functools.partial(load_paged, budget="50%")),
    ):
        config = TorchAoConfig(quantization.Int8WeightOnlyConfig(version=2))
        load(saved("llama"), device, quantization_config=config).save_pretrained(tmp_path / name)
    plain, paged = (load_file(tmp_path / name / "model.safetensors") for name in ("plain", "paged"))
    assert plain.keys() == paged.keys()
    assert all(same_bits(plain[name], paged[name]) for name in plain)
