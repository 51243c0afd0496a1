"""Training a paged model gives the plain model's weights."""

import pytest
import torch
import transformers
from torch.overrides import BaseTorchFunctionMode
from torch.utils.checkpoint import checkpoint

from libpager.torch import stats
from tiny_models import (
    Stack,
    load_paged,
    load_plain,
    resident_weights,
    same_bits,
    same_state,
    tokens,
    twins,
)

pytestmark = pytest.mark.filterwarnings("ignore:.*private RAM")

OPTIMIZERS = {
    "AdamW": lambda weights: torch.optim.AdamW(weights),
    "fused AdamW": lambda weights: torch.optim.AdamW(weights, fused=True),
    "foreach Adam": lambda weights: torch.optim.Adam(weights, foreach=True, weight_decay=0.1),
    "fused SGD": lambda weights: torch.optim.SGD(weights, momentum=0.9, fused=True),
    "foreach Adafactor": lambda weights: torch.optim.Adafactor(weights, foreach=True),
}


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_optimizers(device, name):
    pair = twins(device, lambda: Stack(blocks=6))
    for module in pair:
        optimizer = OPTIMIZERS[name](module.parameters())
        for _ in range(2):
            optimizer.zero_grad()
            module.run(device, 4).square().mean().backward()
            torch.nn.utils.clip_grad_norm_(module.parameters(), 1)
            optimizer.step()
    assert same_state(*pair)
    assert resident_weights(module) == []
    assert stats(module)["peak_device_bytes"] <= stats(module)["budget_bytes"]


def frozen_layers():
    layers = (torch.nn.Linear(1024, 1024, bias=False) for _ in range(6))
    return torch.nn.Sequential(*layers).requires_grad_(False)


def under_a_mode_that_the_recomputation_lacks(module, x):
    with BaseTorchFunctionMode():
        return checkpoint(module, x, use_reentrant=False)


def under_autocast(module, x):
    with torch.autocast(x.device.type, torch.bfloat16):
        return module(x)


USES_OF_FROZEN_LAYERS = {
    "a batch": lambda module, x: module(x),
    "a matrix": lambda module, x: module(x[0]),
    "a vector": lambda module, x: module(x[0, 0]),
    "strided": lambda module, x: module(x.transpose(0, 1)).transpose(0, 1),
    "changed in place": lambda module, x: module(x).mul_(3),
    "checkpointed": lambda module, x: checkpoint(module, x, use_reentrant=False),
    "mode": under_a_mode_that_the_recomputation_lacks,
    "autocast": under_autocast,
}


@pytest.mark.parametrize("use", USES_OF_FROZEN_LAYERS)
def test_gradients_through_frozen_layers(device, use):
    gradients = []
    for module in twins(device, frozen_layers):
        x = torch.arange(2 * 3 * 1024.0, device=device).sin().view(2, 3, -1).requires_grad_()
        loss = USES_OF_FROZEN_LAYERS[use](module, x).square().sum()
        [first] = torch.autograd.grad(loss, x, create_graph=True)
        [second] = torch.autograd.grad(first.sum(), x)
        gradients.append(torch.stack([first.detach(), second]))
    assert same_bits(*gradients)


def test_a_frozen_weight_that_changes_before_the_backward_pass_is_an_error(device):
    _, module = twins(device, frozen_layers)
    loss = module(torch.ones(2, 1024, device=device, requires_grad=True)).sum()
    module[3].weight.mul_(2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_trainer_with_its_defaults(saved, device, tmp_path):
    pytest.importorskip("accelerate")
    for label, load in (("plain", load_plain), ("paged", load_paged)):
        model = load(saved("tied-llama"), device, attn_implementation="eager")
        options = transformers.TrainingArguments(
            tmp_path / label, max_steps=2, disable_tqdm=True, use_cpu=device == "cpu"
        )
        rows = [{"input_ids": row, "labels": row} for row in tokens(model, 5, 2).cpu()]
        transformers.Trainer(model, options, train_dataset=rows).train()
    ours, theirs = (
        load_plain(tmp_path / one / "checkpoint-2", "cpu") for one in ("paged", "plain")
    )
    assert same_state(ours, theirs)
    assert not same_state(ours, load_plain(saved("tied-llama"), "cpu"))
    assert resident_weights(model) == []


@pytest.mark.parametrize("checkpointing", [False, True])
def test_lora_on_experts(saved, device, checkpointing):
    peft = pytest.importorskip("peft")
    config = {"target_modules": ["q_proj"], "target_parameters": ["mlp.experts.gate_up_proj"]}
    options = {"attn_implementation": "eager", "experts_implementation": "eager"}
    gradients = []
    for load in (load_plain, load_paged):
        model = load(saved("mixtral"), device, **options).train()
        if checkpointing:
            model.gradient_checkpointing_enable()
        torch.manual_seed(0)
        model = peft.get_peft_model(model, peft.LoraConfig(**config, init_lora_weights=False))
        sum(model(tokens(model, n), labels=tokens(model, n)).loss for n in (3, 5)).backward()
        gradients.append([one.grad for one in model.parameters() if one.requires_grad])
    assert len(gradients[0]) == 32
    assert all(map(same_bits, *gradients))
    assert all("lora" in name for name in resident_weights(model))
