"""Gives a module the tensors of a checkpoint, mapped and not read."""

import contextlib
import os
from collections.abc import Iterator

import torch
from torch import nn

from libpager._errors import InvalidArgumentError, UnsupportedError
from libpager._model import Model
from libpager.torch._checkpoint import MappedFile
from libpager.torch._modules import assign, held_tensors, swap_tensors
from libpager.torch._tensor import PagedTensor


@contextlib.contextmanager
def loaded_from(path: str | os.PathLike[str] | None, roots: list[nn.Module]) -> Iterator[None]:
    """If the context raises, the module gets its own tensors back."""
    if path is None:
        yield
        return
    before = list(held_tensors(roots))
    values = _match(roots[0], path)
    swap_tensors(roots, lambda tensor: values.get(id(tensor), tensor))
    try:
        yield
    except BaseException:
        for module, attribute, tensor in before:
            assign(module, attribute, tensor)
        raise


def _match(root: nn.Module, path: str | os.PathLike[str]) -> dict[int, torch.Tensor]:
    """The value of each tensor, by its id. The checkpoint may hold more than the module."""
    stored = {tensor.name: tensor for tensor in Model(path).tensors}
    files = {
        file: MappedFile(file, [tensor for tensor in stored.values() if tensor.path == file])
        for file in {tensor.path for tensor in stored.values()}
    }
    named = [
        *root.named_parameters(remove_duplicate=False),
        *root.named_buffers(remove_duplicate=False),
    ]
    # transformers saves a bare model without the name that it has under a head, and vice versa.
    prefix = getattr(root, "base_model_prefix", "") + "."
    values = {}
    for name, tensor in named:
        spellings = (name, name.removeprefix(prefix), prefix + name)
        if key := next((key for key in spellings if key in stored), None):
            value = files[stored[key].path].get_tensor(key)
            values[id(tensor)] = _fitted(value, tensor, f"{os.fspath(path)}: {key}")
    missing = [
        name
        for name, tensor in named
        if id(tensor) not in values and (tensor.is_meta or isinstance(tensor, nn.Parameter))
    ]
    if missing:
        raise InvalidArgumentError(
            f"{os.fspath(path)} lacks {len(missing)} of the module's tensors, such as "
            f"{missing[0]}. A buffer that checkpoints leave out must be made on a real device."
        )
    return values


def _fitted(value: torch.Tensor, tensor: torch.Tensor, label: str) -> torch.Tensor:
    if isinstance(tensor, PagedTensor):
        raise InvalidArgumentError(f"{label} is paged already: release() its model first")
    if type(tensor) not in (torch.Tensor, nn.Parameter):
        raise UnsupportedError(f"{label} is a {type(tensor).__name__}: load it, then page it")
    if value.shape != tensor.shape:
        raise InvalidArgumentError(
            f"{label} has the shape {tuple(value.shape)}, not {tuple(tensor.shape)}"
        )
    if value.dtype == tensor.dtype and (tensor.is_contiguous() or tensor.numel() == 0):
        return value
    return torch.empty_like(tensor, device="cpu").copy_(value)  # As load_state_dict() would.
