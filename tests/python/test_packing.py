"""A module that packs itself."""

import pytest
import torch

import libpager.torch


@pytest.mark.linux("host device")  # On the plain path, it goes on streaming.
def test_a_module_from_memory_packs_as_its_type_does(device, monkeypatch):
    monkeypatch.setenv("PAGER_PACKING", "always")
    torch.manual_seed(0)
    width = 4096 if device == "cuda" else 512
    layers = (torch.nn.Linear(width, width, False, device, torch.bfloat16) for _ in range(32))
    model = torch.nn.Sequential(*layers).requires_grad_(False)
    x = torch.ones(1, width, device=device, dtype=torch.bfloat16)
    expected = model(x)
    # Coded byte by byte, these weights would not fit.
    libpager.torch.page(model, "78%", device)
    for _ in range(1000):
        before = libpager.torch.stats(model)["uploaded_bytes"]
        assert torch.equal(model(x), expected)
        if libpager.torch.stats(model)["uploaded_bytes"] == before:
            return
    pytest.fail("it still streams")
