"""When a paged model's memory is given back, and that ending a process is always safe."""

import gc
import subprocess
import sys

import pytest
import torch

import libpager
from tiny_models import load_paged, logits, same_bits, tokens

FORK_THEN_EXIT = """
import gc, os, sys, torch, transformers, libpager.torch

model = libpager.torch.from_pretrained(
    transformers.AutoModelForCausalLM, sys.argv[1], budget="40%", device=sys.argv[2]
)
ids = torch.ones(1, 2, dtype=torch.long, device=sys.argv[2])
before = model(ids).logits.tolist()
if (child := os.fork()) == 0:
    try:
        libpager.torch.stats(model)
    except libpager.Error:
        weight = model.lm_head.weight
        held = [*model.buffers()]  # PyTorch's own GPU memory is not ours to free here.
        del model
        gc.collect()
        del weight
        os._exit(0)
    os._exit(1)
assert os.waitpid(child, 0)[1] == 0
output = model(ids).logits
assert output.tolist() == before
print("exiting with a model and its graph alive")
"""


def test_dropping_the_model_closes_it_without_a_collection(saved, device):
    pager = libpager.Pager("16MiB", device)
    gc.disable()
    try:
        model = load_paged(saved("llama"), device, pager)
        logits(model)
        model(tokens(model))  # With gradients, operations take another path.
        with torch.no_grad():
            model.lm_head.weight.requires_grad_(False).t()  # Which the weight keeps.
        assert pager.stats()["loaded_bytes"] > 0
        del model
        assert pager.stats()["model_bytes"] == pager.stats()["loaded_bytes"] == 0
    finally:
        gc.enable()


def test_a_view_outlives_its_model_and_pager(saved, plain, device):
    view = load_paged(saved("llama"), device).lm_head.weight.T
    gc.collect()
    assert same_bits(view, plain.lm_head.weight.T)


@pytest.mark.linux("fork")
def test_fork_and_exit(saved, device):
    command = [sys.executable, "-c", FORK_THEN_EXIT, saved("llama"), device]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    assert "exiting" in result.stdout
