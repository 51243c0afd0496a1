"""Shows, before ComfyUI depends on it, that paging works with this PyTorch and this device."""

import torch
from torch import nn

import libpager.torch

from .startup import Declined

_WEIGHTS = 6
_ELEMENTS = 1 << 20


def run_self_test(device: torch.device) -> None:
    """Streams weights through a budget that holds half of them, and edits, patches and reverts."""
    expected = [torch.arange(_ELEMENTS, dtype=torch.float32) + index for index in range(_WEIGHTS)]
    module = nn.ParameterList(nn.Parameter(one.clone(), requires_grad=False) for one in expected)

    def require_bits(when: str) -> None:
        if not all(map(torch.equal, ((weight * 1).cpu() for weight in module), expected)):
            raise Declined(f"its self-test read wrong weights on {device} {when}")

    with torch.inference_mode():
        libpager.torch.page(module, "50%", device)
        require_bits("at first")
        for weight in (module[0], expected[0]):
            weight.neg_()
        for _ in range(2):
            require_bits("after an edit")
        libpager.torch.revert(module)
        expected[0].neg_()
        require_bits("after a revert")
        for index in range(_WEIGHTS):  # As a LoRA does. Some stream, and are patched again.
            libpager.torch.derive(torch.neg, module[index])
            expected[index].neg_()
        for _ in range(2):
            require_bits("after a patch")
