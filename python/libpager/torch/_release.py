"""Gives a paged model plain tensors again."""

import functools
from collections.abc import Iterable
from typing import TypeVar

import torch

from libpager.torch._backing import map_again
from libpager.torch._home import Home
from libpager.torch._modules import paged_tensors, roots_of, swap_tensors
from libpager.torch._patches import remove_patches
from libpager.torch._tensor import PagedTensor

_Model = TypeVar("_Model")


def release(module: _Model) -> _Model:
    """Undoes page() or from_pretrained(), keeping any edits, and returns the module.

    Its tensors go back to the device that they came from; if that was a file, to the CPU, where
    they stay mapped. It does nothing to a module that is not paged.
    """
    roots = roots_of(module)
    if paged := paged_tensors(roots):
        device = paged[0]._home.came_from
        with torch.inference_mode(False), torch.no_grad():
            plain = _plain_wholes(tensor._home for tensor in paged)

            def replace(tensor: torch.Tensor) -> torch.Tensor:
                if isinstance(tensor, PagedTensor):
                    return tensor._layout.over(plain[tensor._home])
                return tensor if tensor.device == device else tensor.detach().to(device)

            swap_tensors(roots, replace)
    remove_patches(roots)
    return module


def _plain_wholes(homes: Iterable[Home]) -> dict[Home, torch.Tensor]:
    mapping_of = functools.cache(map_again)

    def whole(home: Home) -> torch.Tensor:
        path, offset, stamp = home.source
        if home.edited or (mapping := mapping_of(path, stamp)) is None:
            return PagedTensor(home)._copy_to(home.came_from)
        layout = home.layout
        count = layout.storage_bytes // layout.dtype.itemsize
        return torch.frombuffer(mapping, dtype=layout.dtype, count=count, offset=offset)

    return {home: whole(home) for home in dict.fromkeys(homes)}
