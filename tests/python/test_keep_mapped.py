"""A loader that copies its checkpoint can be made to leave it in its file."""

import contextlib

import numpy
import pytest
import torch
from safetensors.torch import load_file, save_file
from torch import nn

from libpager import BudgetTooSmallError
from libpager.torch import keep_mapped, originals, page, release, revert, stats
from libpager.torch._storage import content_of
from tiny_models import Stack, same_bits


@pytest.fixture(params=range(0, 32, 8))
def checkpoint(request, tmp_path):
    """With its tensors at several alignments."""
    torch.manual_seed(0)
    path = tmp_path / "model.safetensors"
    save_file(Stack(blocks=4).state_dict(), path, {"padding": " " * request.param})
    return path


def loaded(path, context, dtype=torch.float32):
    module = Stack(blocks=4).to(dtype)
    with context:
        module.load_state_dict(load_file(path))
    return module


@torch.no_grad()
def test_the_bits_of_a_copy_from_the_file(device, checkpoint):
    plain = loaded(checkpoint, contextlib.nullcontext()).to(device)
    paged = page(loaded(checkpoint, keep_mapped()), "60%", device)
    assert {content_of(one).home.extents[0].file.path for one in paged.parameters()} == {
        bytes(checkpoint)
    }
    row = plain.inputs(device, rows=1)  # Where alignment matters most.
    assert same_bits(paged(row), plain(row))


@torch.no_grad()
def test_another_dtype_is_converted_as_ever(checkpoint):
    plain = loaded(checkpoint, contextlib.nullcontext(), torch.bfloat16)
    module = loaded(checkpoint, keep_mapped(), torch.bfloat16)
    assert all(map(same_bits, module.parameters(), plain.parameters()))


@pytest.fixture(params=[torch.bfloat16, torch.float64])
def converted(request, tmp_path):
    """Gives a module that has loaded a float32 file into another dtype, in that context."""

    def wide():
        return nn.Sequential(*(nn.Linear(1024, 1024) for _ in range(4))).requires_grad_(False)

    torch.manual_seed(0)
    save_file(wide().state_dict(), tmp_path / "wide.safetensors")

    def load(context):
        module, stored = wide().to(request.param), load_file(tmp_path / "wide.safetensors")
        with context:
            module.load_state_dict(stored)
            module[3].weight = nn.Parameter(stored["3.weight"].to(request.param), False)
        return module

    return load


def has_weights_of(module, plain):
    pairs = zip(module.parameters(), plain.parameters(), strict=True)
    return all(ours.dtype == one.dtype and same_bits(ours.cpu(), one.cpu()) for ours, one in pairs)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_converted_weight_is_paged_from_its_file(device, converted, tmp_path, mode):
    with mode():
        plain, module = converted(contextlib.nullcontext()), converted(keep_mapped(convert=True))
        assert has_weights_of(module, plain)
        with pytest.raises(BudgetTooSmallError):
            page(module, "1MiB", device)
        assert has_weights_of(module, plain)

        page(module, "12MiB", device)
        paths = {content_of(layer.weight).home.extents[0].file.path for layer in module}
        assert paths == {bytes(tmp_path / "wide.safetensors")}
        row = torch.ones(1, 1024, dtype=plain[0].weight.dtype, device=device)
        assert same_bits(module(row), plain.to(device)(row))
        for layer in module:
            layer.weight.add_(1)
        assert same_bits(originals(module)["3.weight"].clone(), plain[3].weight.cpu())
        revert(module)
        assert has_weights_of(module, plain)
        assert stats(module)["overlay_bytes"] == 0
        assert has_weights_of(release(module), plain)


@torch.no_grad()
def test_a_converted_weight_keeps_what_happens_to_it_before_paging(device, converted):
    plain, module = converted(contextlib.nullcontext()), converted(keep_mapped(convert=True))
    for one in (plain, module):
        one[0].weight.mul_(3)
        one[1].half().float()
    assert has_weights_of(page(module, device=device), plain)
    assert all(one.device.type == device for one in module.parameters())


@pytest.mark.filterwarnings("ignore:The given NumPy array is not writable")
@pytest.mark.parametrize(("access", "is_in_file"), [("r", True), ("c", True), ("r+", False)])
def test_a_mapping_is_its_file_unless_it_could_write_to_that(tmp_path, access, is_in_file):
    numpy.ones((64, 64), "float32").tofile(tmp_path / "weight")
    mapped = torch.from_numpy(numpy.memmap(tmp_path / "weight", "float32", access, shape=(64, 64)))
    module = page(nn.ParameterList([nn.Parameter(mapped, False)]), device="cpu")
    assert (content_of(module[0]).home.extents[0].file.path is not None) == is_in_file
    assert (module[0] == 1).all()


class Labelled(torch.Tensor):
    """As a quantized tensor may, it claims the shape of its values."""

    shape = property(lambda self: torch.Size([64, 256]))


@torch.no_grad()
def test_a_subclass_is_copied_and_paged_by_its_real_shape(device, tmp_path):
    values = torch.randn(64, 64)
    save_file({"weight": values}, tmp_path / "layer.safetensors")
    stored = load_file(tmp_path / "layer.safetensors")["weight"]
    module = nn.ParameterList([torch.empty(64, 64), values.clone().as_subclass(Labelled)])
    with keep_mapped():
        module[0].copy_(stored.as_subclass(Labelled))
    page(module, device=device)
    assert content_of(module[0]).home.extents[0].file.path is not None
    assert all(torch.equal((one * 1).cpu(), values) for one in module)


@pytest.mark.parametrize("from_file", [False, True])
@torch.no_grad()
def test_two_copies_of_a_tensor_share_no_edits(tmp_path, from_file):
    values = {"weight": torch.ones(4, 4)}
    save_file(values, tmp_path / "layer.safetensors")
    values = load_file(tmp_path / "layer.safetensors") if from_file else values
    first, second = (nn.Linear(4, 4, bias=False) for _ in range(2))
    with keep_mapped():
        first.load_state_dict(values)
        second.load_state_dict(values)
    first.weight.zero_()
    assert (second.weight == 1).all()
    assert (load_file(tmp_path / "layer.safetensors")["weight"] == 1).all()
    assert (values["weight"] == 1).all()


@torch.no_grad()
def test_memory_that_is_not_a_files_is_copied(tmp_path):
    layers = [nn.Linear(64, 64, bias=False) for _ in range(4)]
    save_file({"weight": torch.ones(64, 64)}, tmp_path / "layer.safetensors")
    edited, staging = load_file(tmp_path / "layer.safetensors"), numpy.empty((64, 64), "float32")
    edited["weight"].data.mul_(3)
    with keep_mapped():
        for value, layer in enumerate(layers[:3]):
            staging[:] = value
            layer.weight.copy_(torch.from_numpy(staging))
        layers[3].load_state_dict(edited)
    assert [layer.weight.unique().tolist() for layer in layers] == [[0], [1], [2], [3]]


@torch.no_grad()
def test_loading_again_undoes_an_edit_and_reaches_views(tmp_path):
    save_file({"weight": torch.ones(4, 4)}, tmp_path / "layer.safetensors")
    values, layer = load_file(tmp_path / "layer.safetensors"), nn.Linear(4, 4, bias=False)
    with keep_mapped():
        layer.load_state_dict(values)
        row = layer.weight.add_(1)[0]
        layer.load_state_dict(values)
    assert (layer.weight == 1).all()
    assert (row == 1).all()


@torch.inference_mode()
def test_parameters_made_in_inference_mode_outlive_paging(device):
    module = nn.Linear(64, 64)
    weight, row = module.weight, torch.eye(1, 64)
    expected = nn.functional.linear(row, weight)
    page(module, device=device)
    assert same_bits(nn.functional.linear(row.to(device), weight).cpu(), expected)
