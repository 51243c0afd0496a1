"""Finds the values that a module would load from a checkpoint, mapped and not read."""

import contextlib
import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from libpager._errors import InvalidArgumentError, UnsupportedError
from libpager.torch import _transformers
from libpager.torch._checkpoint import read_checkpoint
from libpager.torch._joined import start_of
from libpager.torch._layout import Layout
from libpager.torch._mapped import in_place_of_a_copy
from libpager.torch._storage import Paged

Values = dict[int, torch.Tensor]
"""By the id of the tensor that is to show each."""


@contextlib.contextmanager
def loaded_from(path: str | os.PathLike[str] | None, root: nn.Module) -> Iterator[Values]:
    """It changes the module only to tie what the framework ties, and not if the context raises."""
    if path is None:
        yield {}
        return
    if not isinstance(path, str | os.PathLike):
        raise InvalidArgumentError("`weights` is a path: load a state dict yourself, then page()")
    label = os.fspath(path)
    named = dict(
        [
            *root.named_parameters(remove_duplicate=False),
            *root.named_buffers(remove_duplicate=False),
        ]
    )
    for name, tensor in named.items():
        if isinstance(tensor, Paged):
            raise InvalidArgumentError(f"{name} is paged already: release() its model first")
        if type(tensor) not in (torch.Tensor, nn.Parameter):
            raise UnsupportedError(f"{name} is a {type(tensor).__name__}: load it, then page it")
    is_transformer = _transformers.is_model_class(type(root))
    stored = read_checkpoint(label, root)
    state = _as_transformers_loads(root, named, stored, label) if is_transformer else stored
    values = _match(root, named, state, label)
    ties = _ties(named, values) if is_transformer else {}
    for tensor in named.values():
        if (value := values.get(id(tensor))) is not None:
            values[id(tensor)] = _fitted(value, tensor, is_copied=not is_transformer)
    try:
        for name, first in ties.items():
            _set(root, name, named[first])
        yield values
    except BaseException:
        for name in ties:
            _set(root, name, named[name])
        raise


def _as_transformers_loads(
    root: nn.Module, named: dict[str, torch.Tensor], stored: dict[str, torch.Tensor], label: str
) -> dict[str, torch.Tensor]:
    """What the model's class does not know keeps its name, for layers that were added to it."""
    loaded, others = _transformers.converted_as_by_the_loader(root, stored, label)
    # The loader gave them all one dtype, which may have rounded those that have their own here.
    odd = {name for name, one in loaded.items() if name in named and named[name].dtype != one.dtype}
    unknown = {name: torch.empty(0) for name in others if name not in named}
    return unknown | loaded | {name: stored[name] for name in others | odd if name in stored}


class _Recording(TorchFunctionMode):
    """Notes what load_state_dict() would copy into a module's tensors."""

    def __init__(self, named: dict[str, torch.Tensor]) -> None:
        super().__init__()
        self.copies: dict[int, list[torch.Tensor]] = {id(one): [] for one in named.values()}

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        if func in (torch.Tensor.copy_, torch.Tensor.module_load) and id(args[0]) in self.copies:
            self.copies[id(args[0])].append(args[1])
            return args[0] if func is torch.Tensor.copy_ else args[0].detach()
        return func(*args, **(kwargs or {}))


def _match(
    root: nn.Module, named: dict[str, torch.Tensor], state: dict[str, torch.Tensor], label: str
) -> Values:
    """The checkpoint may hold more layers than the module."""
    for name, tensor in named.items():
        shape = state[name].shape if name in state else tensor.shape
        if shape != tensor.shape and (tensor.dim(), shape) != (0, (1,)):
            raise InvalidArgumentError(
                f"{label}: {name} has the shape {tuple(shape)}, not {tuple(tensor.shape)}"
            )
    with _Recording(named) as recording, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # That a copy to the meta device does nothing.
        try:
            absent, unexpected = root.load_state_dict(state, strict=False)
        except RuntimeError as error:
            raise InvalidArgumentError(f"{label}: {error}") from None
    for name in unexpected:
        if name in named:  # A buffer that its module would not save.
            recording.copies[id(named[name])].append(state[name])
        elif layer := _loaded_layer_of(name, root):
            raise InvalidArgumentError(
                f"{label} has {name}, which this {type(layer).__name__} would not use. If the "
                "checkpoint is quantized, load it with from_pretrained, which makes its layers."
            )
    values = {}
    for name, tensor in named.items():
        first, *others = recording.copies[id(tensor)] or [None]
        if first is not None and not all(
            _is_same(first, other) for other in others if other is not None
        ):
            tied = [key for key, one in named.items() if one is tensor and key != name]
            raise InvalidArgumentError(
                f"{label} has different values for {name} and {', '.join(tied)}, which are tied"
            )
        if first is not None:
            values[id(tensor)] = first
    loaded = {name.rpartition(".")[0] for name, tensor in named.items() if id(tensor) in values}
    missing = [
        name
        for name, tensor in named.items()
        if id(tensor) not in values
        and (
            tensor.is_meta
            or isinstance(tensor, nn.Parameter)
            or (name in absent and name.rpartition(".")[0] in loaded)  # Such as a running mean.
        )
    ]
    if missing:
        is_buffer = not isinstance(named[missing[0]], nn.Parameter) and missing[0] not in absent
        advice = ". A buffer that checkpoints leave out must be made on a real device."
        raise InvalidArgumentError(
            f"{label} lacks {len(missing)} of the module's tensors, such as {missing[0]}"
            + (advice if is_buffer else f"; it has {unexpected[0]}" if unexpected else "")
        )
    return values


def _loaded_layer_of(name: str, root: nn.Module) -> nn.Module | None:
    """The layer that a tensor of this name belongs to, if that has weights."""
    layer, parts = root, name.split(".")
    while len(parts) > 1 and (child := layer._modules.get(parts[0])) is not None:
        layer, parts = child, parts[1:]
    own = {key for key, one in (layer._parameters | layer._buffers).items() if one is not None}
    has_weights = bool(own - layer._non_persistent_buffers_set)
    # Below a layer whose children have weights too, it may be another child's.
    is_a_leaf = layer is not root and not any(child.state_dict() for child in layer.children())
    is_its_own = len(parts) == 1 or parts[0] in own or is_a_leaf
    return layer if has_weights and is_its_own else None


def _is_same(left: torch.Tensor, right: torch.Tensor) -> bool:
    if (start_of(left), Layout.of(left)) == (start_of(right), Layout.of(right)):
        return True
    left, right = (one.to(left.dtype).reshape(-1).view(torch.uint8) for one in (left, right))
    return torch.equal(left, right)


def _ties(named: dict[str, torch.Tensor], values: Values) -> dict[str, str]:
    """Making a model on the meta device unties its parameters."""
    firsts: dict[object, str] = {}
    ties = {}
    for name, tensor in named.items():
        if isinstance(tensor, nn.Parameter) and tensor.numel() > 0:
            value = values[id(tensor)]
            first = firsts.setdefault((start_of(value), Layout.of(value), tensor.dtype), name)
            if named[first] is not tensor:
                ties[name] = first
    return ties


def _set(root: nn.Module, name: str, tensor: torch.Tensor) -> None:
    path, _, attribute = name.rpartition(".")
    setattr(root.get_submodule(path), attribute, tensor)


def _fitted(value: torch.Tensor, tensor: torch.Tensor, is_copied: bool) -> torch.Tensor:
    if value.dtype == tensor.dtype and value.stride() == tensor.stride():
        return in_place_of_a_copy(value.detach()) if is_copied else value.detach()
    return torch.empty_like(tensor, device="cpu").copy_(value)  # As load_state_dict() would.
