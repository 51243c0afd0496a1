"""Quantized weights page in their packed form."""

import pytest
import torch
from torch import nn
from torch.nn import functional
from transformers import TorchAoConfig

import libpager
from libpager.torch import page, release, stats
from tiny_models import Stack, load_paged, load_plain, logits, same_bits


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
    def build():
        torch.manual_seed(0)
        return MODULES[name]()

    plain, module = build().to(device), page(build(), "40%", device)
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
    plain = load_plain(saved("llama"), device, **options)
    paged = load_paged(saved("llama"), device, "75%", **options)
    assert same_bits(logits(paged), logits(plain))
    assert stats(paged)["model_bytes"] < 0.3 * libpager.Model(saved("llama")).bytes
