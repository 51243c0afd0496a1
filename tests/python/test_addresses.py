"""Taking an address leases the weight until the innermost call ends."""

import functools
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from torch import nn

import libpager
import raw_kernels as kernels
from libpager.torch import lease, page, set_budget, stats
from tiny_models import Stack, resident_weights, same_bits, same_state, twins


class Raw(nn.Linear):
    """A layer whose kernel takes addresses, forwards and backwards."""

    def __init__(self, *sizes, read):
        super().__init__(*sizes)
        self.read = read

    def forward(self, x):
        return Product.apply(x, self.weight, self.read) + self.read(self.bias)


class Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight, read):
        ctx.weight, ctx.read = weight, read
        return x @ read(weight).T

    @staticmethod
    def backward(ctx, gradient):
        return gradient @ ctx.read(ctx.weight), None, None


class Calling(nn.Module):
    def forward(self, function):
        return function()


def raw_stack(read=kernels.by_ctypes):
    return Stack(linear=functools.partial(Raw, read=read)).requires_grad_(False)


def leases(module):
    return stats(module)["leases"]


@pytest.mark.parametrize("way", ["ctypes", "dlpack", "capsule", "triton", "cupy"])
@pytest.mark.parametrize("is_checked", [False, True])
def test_kernels_read_the_right_bytes(device, monkeypatch, way, is_checked):
    if way in ("triton", "cupy"):
        pytest.importorskip(way) if device == "cuda" else pytest.skip(f"{way} needs a GPU")
    monkeypatch.setenv("PAGER_CHECK", str(int(is_checked)))
    gradients, pair = [], twins(device, lambda: raw_stack(getattr(kernels, f"by_{way}")), "20%")
    for module in pair:
        x = module.inputs(device).requires_grad_()
        module(x).square().sum().backward()
        gradients.append(x.grad)
    assert same_bits(*gradients)
    assert leases(module) == 0
    assert stats(module)["uploaded_bytes"] > stats(module)["model_bytes"]
    assert resident_weights(module) == []


def test_a_lease_ends_with_the_innermost_call_however_that_ends(device):
    plain, module = twins(device, raw_stack)
    first, second = (block.up.weight for block in module.blocks[:2])

    def inner():
        second.data_ptr()
        assert leases(module) == 2
        raise ZeroDivisionError

    def outer():
        address = first.data_ptr()
        assert first[1].data_ptr() == address + 512 * 4
        with pytest.raises(ZeroDivisionError):
            Calling()(inner)
        assert leases(module) == 1
        module.run(device)
        assert first.data_ptr() == address
        return kernels.by_ctypes(first)

    assert same_bits(Calling()(outer), plain.blocks[0].up.weight)
    assert leases(module) == 0
    x = plain.inputs(device)
    assert same_bits(Product.apply(x, first, kernels.by_ctypes), x @ plain.blocks[0].up.weight.T)


@torch.no_grad()
def test_more_addresses_than_the_budget_holds(device):
    def read_all(module):
        module.blocks[5].up.weight.add_(1)
        weights = list(module.parameters())
        addresses = [weight.data_ptr() for weight in weights]
        output = module.run(device)
        assert [weight.data_ptr() for weight in weights] == addresses
        return [output, *map(kernels.by_ctypes, weights)]

    plain, paged = twins(device, raw_stack)
    assert all(map(same_bits, Calling()(lambda: read_all(paged)), read_all(plain)))


@torch.no_grad()
def test_an_edit_shows_at_an_address_that_is_leased(device):
    def edit(layer):
        address, result = layer.weight.data_ptr(), torch.empty_like(layer.weight)
        layer.weight.mul_(2)
        layer.bias.add_(1)
        kernels.copy_bytes(result.data_ptr(), address, result.nbytes, result.device)
        return result

    plain, paged = twins(device, raw_stack)
    assert same_bits(Calling()(lambda: edit(paged.blocks[0].up)), edit(plain.blocks[0].up))
    assert same_state(paged, plain)


@pytest.mark.linux("procfs")
def test_outside_a_call_an_address_is_an_identity_that_is_never_mapped(device):
    module = page(raw_stack(), "20%", device)
    first, second = (block.up.weight for block in module.blocks[:2])
    address = first.data_ptr()
    assert stats(module)["uploaded_bytes"] == 0
    module.run(device)
    assert address == first.T.data_ptr() == first.untyped_storage().data_ptr() != second.data_ptr()
    assert first[1].data_ptr() == address + 512 * 4
    lines = Path("/proc/self/maps").read_text().splitlines()
    ranges = ([int(end, 16) for end in line.split()[0].split("-")] for line in lines)
    assert not any(start <= address < end for start, end in ranges)
    assert not hasattr(first.detach(), "__cuda_array_interface__")
    with pytest.raises(RuntimeError, match=r"libpager\.torch\.lease"):
        torch._C._to_dlpack(first)


@torch.no_grad()
def test_the_context_manager_reads_and_writes(device):
    plain, paged = twins(device, raw_stack, "20%")
    for module in (plain, paged):
        first, second, third = (block.up.weight for block in module.blocks[:3])
        with lease(first) as (direct,):
            assert type(direct) is (torch.Tensor if module is paged else nn.Parameter)
            values = kernels.by_ctypes(direct) + kernels.by_ctypes(second)
        with lease(second, write=True):
            for target in (second, third):
                kernels.copy_bytes(target.data_ptr(), values.data_ptr(), 4096, values.device)
            third.mul_(2)
        module.run(device)
    assert direct.numel() == 0
    assert (leases(paged), resident_weights(paged)) == (0, [])
    assert same_state(paged, plain)
    with pytest.raises(libpager.InvalidArgumentError, match="takes tensors"):
        lease(paged)


@torch.no_grad()
def test_checking_catches_a_kept_address_and_a_write(device, monkeypatch):
    monkeypatch.setenv("PAGER_CHECK", "1")
    weight = page(raw_stack(), "20%", device).blocks[0].up.weight
    address, result = Calling()(weight.data_ptr), torch.zeros_like(weight)
    kernels.copy_bytes(result.data_ptr(), address, result.nbytes, result.device)
    assert result.isnan().all()
    with pytest.raises(libpager.Error, match=r"'blocks\.0\.up\.weight' was kept"):
        Calling()(lambda: torch.from_dlpack(weight.detach()))
    with pytest.raises(libpager.Error, match=r"blocks\.0\.up\.weight.*was wrong"):
        Calling()(
            lambda: kernels.copy_bytes(weight.data_ptr(), result.data_ptr(), 8, result.device)
        )


@torch.no_grad()
def test_threads_with_addresses_take_turns(device):
    plain, paged = twins(device, raw_stack)
    set_budget(paged, stats(paged)["minimum_budget_bytes"])
    with ThreadPoolExecutor(3) as pool:
        outputs = list(pool.map(lambda rows: paged.run(device, rows), range(1, 7)))
    assert all(same_bits(one, plain.run(device, len(one))) for one in outputs)


def test_an_export_that_autograd_saves_keeps_its_bytes(device):
    class Exporting(nn.Linear):
        def forward(self, x):
            return x @ torch.from_dlpack(self.weight.detach()).T

    gradients = []
    for module in twins(device, lambda: Stack(linear=Exporting)):
        x = module.inputs(device).requires_grad_()
        module(x).sum().backward()
        gradients.append(x.grad)
    assert same_bits(*gradients)


@torch.inference_mode()
def test_what_pytorch_writes_under_a_lease_for_reading_is_kept(device):
    plain, paged = twins(device)
    for module in plain, paged:
        with libpager.torch.lease(module.blocks[0].up.weight) as (weight,):
            weight.mul_(2)
    for _ in range(2):
        assert same_bits(paged(paged.inputs(device)), plain(plain.inputs(device)))
