"""Paging and releasing keep each parameter, and all that hangs on it."""

import gc
import weakref

import pytest
import torch
from torch import nn

import libpager
from libpager.torch import page, release, stats
from tiny_models import Stack, load_plain, resident_weights, same_bits, same_state, twins


def small():
    return Stack(256, blocks=4)


def two(device, make=small):
    modules = []
    for _ in range(2):
        torch.manual_seed(0)
        modules.append(make().to(device))
    return modules


def test_an_optimizer_hooks_and_gradients_outlast_paging_and_release(device):
    def train(module, changes):
        optimizer, seen = torch.optim.AdamW(module.parameters(), lr=0.01), []
        weight = module.blocks[0].up.weight
        weight.note, reference = "kept", weakref.ref(weight)
        weight.register_hook(lambda gradient: gradient * 2)
        weight.register_post_accumulate_grad_hook(lambda one: seen.append(one is weight))
        node = torch.autograd.graph.get_gradient_edge(weight).node  # As DDP hooks it.
        node.register_hook(lambda *_: seen.append("node"))
        for change in changes:
            module.run(device).square().mean().backward()
            pending = module.run(device).mean()
            change(module)
            pending.backward()
            optimizer.step()
        assert (reference(), weight.note) == (module.blocks[0].up.weight, "kept")
        return seen

    plain, module = two(device)
    seen = train(module, [lambda one: page(one, "8MiB", device), id, release, id])
    assert seen == train(plain, [id] * 4) == [True, "node"] * 8
    assert same_state(module, plain)


def test_gradients_move_with_their_parameters(device):
    module = small()
    module.run("cpu").sum().backward()
    expected = module.blocks[1].up.weight.grad.clone()
    gradient = page(module, device=device).blocks[1].up.weight.grad
    assert gradient.device.type == device
    assert same_bits(gradient.cpu(), expected)
    assert same_bits(release(module).blocks[1].up.weight.grad, expected)


@pytest.mark.filterwarnings("ignore:.*deprecated")
@torch.no_grad()
def test_layers_keep_their_types_and_their_own_forward(device, monkeypatch):
    plain, paged = twins(device, small, "8MiB")
    assert list(map(type, paged.modules())) == list(map(type, plain.modules()))
    assert same_bits(torch.fx.symbolic_trace(paged)(plain.inputs(device)), plain.run(device))
    for module in (plain, paged):
        layers = [block.up for block in module.blocks]
        layers[0].register_forward_hook(lambda layer, inputs, output: output + 1)
        layers[1].register_forward_pre_hook(lambda layer, inputs: inputs[0] * 2)
        layers[2].forward = lambda x, layer=layers[2]: nn.Linear.forward(layer, x) - 1
    assert same_bits(paged.run(device), plain.run(device))
    linear = nn.functional.linear
    monkeypatch.setattr(nn.functional, "linear", lambda *args: linear(*args) * 3)
    assert same_bits(paged.run(device), plain.run(device))
    monkeypatch.undo()
    with nn.modules.module.register_module_forward_hook(lambda layer, inputs, output: output / 2):
        assert same_bits(paged.run(device), plain.run(device))


OVERLAPS = {
    "transpose": lambda weight: weight.t(),
    "rows": lambda weight: weight[100:],
    "columns": lambda weight: weight[:, 3:9],
    "bits": lambda weight: weight.view(torch.int16)[1:, 1:],
}


@pytest.mark.parametrize("name", OVERLAPS)
@pytest.mark.parametrize("is_outside", [False, True])
@torch.no_grad()
def test_parameters_that_overlap_share_edits(device, name, is_outside):
    plain, module = two(device)
    for one in (plain, module):
        holder = one if is_outside else one.blocks[3]
        holder.tied = nn.Parameter(OVERLAPS[name](one.blocks[0].up.weight), False)
    gc.freeze()  # As servers do after loading. It hides objects from gc.get_objects().
    page(module.blocks, "8MiB", device)
    assert resident_weights(module) == []
    for change in (id, release):
        change(module)
        for one in (plain, module):
            one.blocks[0].up.weight.mul_(2)
            (one if is_outside else one.blocks[3]).tied[1].zero_()
        assert same_state(module, plain)


def test_a_tie_that_leaves_the_paged_part_pages_both_ends(saved, device):
    model = load_plain(saved("tied-llama"), device)
    page(model.model, "40%", device)
    assert model.lm_head.weight is model.model.embed_tokens.weight
    assert resident_weights(model) == []
    page(model.lm_head, device=device)  # Which finds nothing left to do.
    with pytest.raises(libpager.InvalidArgumentError, match="paged already"):
        page(model, device=device)


@torch.no_grad()
def test_a_state_dict_stays_a_view_of_its_model(device):
    plain, module = two(device)
    states = [one.state_dict() for one in (plain, module)]
    for change in (lambda: page(module, "8MiB", device), lambda: release(module)):
        change()
        for one, state in zip((plain, module), states, strict=True):
            state["blocks.0.up.weight"].mul_(2)
            one.blocks[1].up.weight.add_(1)
        assert same_state(module, plain)
        assert all(map(same_bits, *(state.values() for state in states)))


@torch.no_grad()
def test_a_flat_buffer_is_used_until_it_is_dropped(device):
    plain, module = two(device)
    flats = [nn.utils.parameters_to_vector(one.parameters()) for one in (plain, module)]
    nn.utils.vector_to_parameters(flats[0], plain.parameters())
    nn.utils.vector_to_parameters(flats[1], module.parameters())
    page(module, "8MiB", device)
    torch._foreach_mul_(flats, 0.5)
    assert same_bits(module.run(device), plain.run(device))
    flats.clear()
    assert resident_weights(module) == []
    assert same_bits(module.run(device), plain.run(device))


@torch.no_grad()
def test_an_array_that_viewed_a_parameter_stays_readable():
    module = small()
    array, expected = (module.blocks[0].up.weight.detach().numpy() for _ in range(2))
    expected = expected.copy()
    page(module, "8MiB", "cpu")
    gc.collect()
    torch.full(array.shape, 7.0)
    assert (array == expected).all()


class Tagged(nn.Parameter):
    def __new__(cls, data, tag=None):
        made = torch.Tensor._make_subclass(cls, data, False)
        made.tag = tag
        return made


class Contagious(torch.Tensor):
    """Its results are of its type, by PyTorch's default."""


@torch.no_grad()
def test_subclasses_keep_their_types(device):
    def make():
        module = nn.Linear(64, 64, device=device)
        module.weight = Tagged(module.weight.data, "first")
        module.bias = nn.Parameter(module.bias.data.as_subclass(Contagious))
        return module

    plain, paged = twins(device, make, "8MiB")
    x = torch.ones(2, 64, device=device)
    for each in (x, x.as_subclass(Contagious)):
        assert type(paged(each)) is type(plain(each)) is Contagious
        assert same_bits(paged(each), plain(each))
    assert type(paged.weight).__name__ == "Tagged"
    assert stats(paged)["uploaded_bytes"] > 0
    for again in (Tagged(paged.weight.data, "next"), type(paged.weight)(plain.weight, "next")):
        assert isinstance(again, Tagged)
        assert again.tag == "next"
        assert same_bits(again, plain.weight)
    release(paged)
    assert (type(paged.weight), type(paged.bias), paged.weight.tag) == (Tagged, Contagious, "first")


@torch.no_grad()
def test_another_subclass_gets_its_turn(device):
    weight = page(nn.Linear(8, 8), device=device).weight
    other = torch.ones(8, 8, device=device).as_subclass(Contagious)
    assert type(weight * other) is type(other * weight) is type(weight @ other) is Contagious


def test_transforms_and_tangents_see_a_paged_weight(device):
    def results(module):
        x, weight = module.inputs(device, rows=2), module.blocks[0].up.weight
        gradient = torch.func.grad(lambda rows: torch.vmap(module)(rows).sum())(x)
        with torch.autograd.forward_ad.dual_level(), torch.no_grad():
            dual = torch.autograd.forward_ad.make_dual(weight, torch.ones_like(weight))
            _, tangent = torch.autograd.forward_ad.unpack_dual(nn.functional.linear(x, dual))
        return gradient, tangent

    plain, paged = (one.requires_grad_(False) for one in twins(device, Stack))
    assert all(map(same_bits, results(paged), results(plain)))


def test_a_list_of_paged_scalars_makes_a_tensor(device):
    made = [
        torch.tensor([block.up.bias.detach()[0] for block in module.blocks])
        for module in twins(device)
    ]
    assert same_bits(*made)


def test_memory_that_was_shared_before_paging_stays_shared():
    module = Stack()
    module.blocks[0].share_memory()
    page(module, "40%", "cpu")(module.inputs("cpu"))
    assert module.blocks[0].up.weight.is_shared()
    assert {name.split(".")[1] for name in resident_weights(module)} == {"0"}
