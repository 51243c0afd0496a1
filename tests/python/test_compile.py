"""torch.compile makes one graph of a paged model, once."""

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend

from libpager.torch import page, set_budget, stats
from tiny_models import Stack, logits, tokens


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch._dynamo.reset()


def stacks(device):
    modules = []
    for _ in range(2):
        torch.manual_seed(0)
        modules.append(Stack(blocks=6).eval())
    return modules[0].to(device), page(modules[1], "50%" if device == "cpu" else "8MiB", device)


@pytest.mark.parametrize("backend", ["eager", "inductor"])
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
