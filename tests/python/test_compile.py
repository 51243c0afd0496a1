"""torch.compile makes one graph of a paged model, once."""

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch.nn import functional

from libpager.torch import page, set_budget, stats
from tiny_models import Stack, logits, same_bits, tokens

NEEDS_A_COMPILER = pytest.mark.linux("C++ compiler, for Inductor")


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch._dynamo.reset()


def stacks(device):
    modules = []
    for _ in range(2):
        torch.manual_seed(0)
        modules.append(Stack(blocks=6).eval())
    return modules[0].to(device), page(modules[1], "50%" if device == "cpu" else "8MiB", device)


@pytest.mark.parametrize("backend", ["eager", pytest.param("inductor", marks=NEEDS_A_COMPILER)])
@torch.no_grad()
def test_ten_steps_compile_once(device, backend):
    plain, paged = stacks(device)
    counter = CompileCounterWithBackend(backend)
    compiled = torch.compile(paged, backend=counter, fullgraph=True)
    for step in range(10):
        x = paged.inputs(device) + step
        torch.testing.assert_close(compiled(x), plain(x), atol=1e-3, rtol=1e-3)
        if step == 5:
            set_budget(paged, "60%")
    assert counter.frame_count == 1
    assert stats(paged)["streamed_bytes_per_step"] > 0


@torch.inference_mode()
def test_blocks_share_one_graph_for_any_size(device):
    plain, paged = stacks(device)
    for block in paged.blocks:
        block.compile(backend="aot_eager", fullgraph=True, dynamic=True)
    for rows in (4, 9):
        x = paged.inputs(device, rows).clone()  # A view would get a graph of its own.
        with torch._dynamo.config.patch(error_on_recompile=True):
            torch.testing.assert_close(paged(x), plain(x))


@NEEDS_A_COMPILER
@pytest.mark.parametrize("noise", [lambda w: functional.dropout(w, 0.5), torch.randn_like])
@torch.no_grad()
def test_random_draws_stay_apart(device, noise):
    weight = page(torch.nn.Linear(64, 64), device=device).weight
    assert not torch.equal(*torch.compile(lambda: (noise(weight) + 1, noise(weight) + 1))())


@torch.no_grad()
def test_compiled_code_equals_itself_at_every_budget(device):
    _, paged = stacks(device)
    compiled, x = torch.compile(paged, backend="aot_eager", fullgraph=True), paged.inputs(device)
    expected = compiled(x)
    for budget in (stats(paged)["minimum_budget_bytes"], "200%"):
        set_budget(paged.to(device), budget)
        assert same_bits(compiled(x), expected)


def test_plain_models_compile_as_ever_beside_a_paged_one(device):
    class Doubling(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x * 2

        @staticmethod
        def backward(ctx, gradient):
            return gradient * 2

    class Layer(torch.nn.Linear):
        def __call__(self, x):
            return Doubling.apply(super().__call__(x))

    stacks(device)
    counter = CompileCounterWithBackend("aot_eager")
    for width in range(2, 5):
        layers = torch.nn.Sequential(Layer(width, width)).to(device)
        x = torch.ones(width, device=device)
        compiled = torch.compile(layers, backend=counter, fullgraph=True, dynamic=False)
        assert same_bits(compiled(x), layers(x))
        compiled(x).sum().backward()
    assert counter.frame_count == 3


def test_a_compiled_backward_pass(device):
    plain, paged = stacks(device)
    torch.compile(paged, backend="aot_eager", fullgraph=True)(paged.inputs(device)).sum().backward()
    plain.run(device).sum().backward()
    for ours, theirs in zip(paged.parameters(), plain.parameters(), strict=True):
        torch.testing.assert_close(ours.grad, theirs.grad)


@torch.no_grad()
def test_a_transformer(plain, paged):
    counter = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(paged, backend=counter, fullgraph=True)
    for _ in range(3):
        torch.testing.assert_close(compiled(tokens(paged), use_cache=False).logits, logits(plain))
    assert counter.frame_count == 1
