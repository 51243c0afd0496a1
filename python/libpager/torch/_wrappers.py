"""Tensors that hold other tensors, as quantized weights hold their data and scales."""

import enum
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import nn
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from libpager.torch._storage import Paged, set_data

_DEEPEST_STATE = 3


def leaves(tensor: torch.Tensor, name: str = "") -> Iterator[tuple[str, torch.Tensor]]:
    """The tensors that hold its bytes, which may be just itself."""
    if not _wraps(tensor):
        yield name, tensor
        return
    for attribute, inner in _parts(tensor)[0].items():
        if isinstance(inner, torch.Tensor):
            yield from leaves(inner, f"{name}.{attribute}")


def rebuilt(tensor: torch.Tensor, replace: Callable[[torch.Tensor], torch.Tensor]) -> torch.Tensor:
    """A new one like it, with other leaves."""
    if not _wraps(tensor):
        return replace(tensor)
    parts, context = _parts(tensor)
    parts = {
        attribute: rebuilt(inner, replace) if isinstance(inner, torch.Tensor) else inner
        for attribute, inner in parts.items()
    }
    kind: Any = type(tensor)
    made: torch.Tensor = kind.__tensor_unflatten__(parts, context, tensor.size(), tensor.stride())
    return made


def follow_leaves(tensor: torch.Tensor, device: torch.device) -> None:
    """Gives a wrapper the device that its leaves have moved to."""
    if not _wraps(tensor) or tensor.device == device:
        return
    for inner in _parts(tensor)[0].values():
        if isinstance(inner, torch.Tensor):
            follow_leaves(inner, device)
    with torch.inference_mode(tensor.is_inference()):
        set_data(tensor, rebuilt(tensor, lambda leaf: leaf))


def companions(
    module: nn.Module, tensor: torch.Tensor, name: str
) -> Iterator[tuple[str, torch.Tensor]]:
    """What a subclass that is no wrapper moves by hand, as bitsandbytes does its scales.

    They hang on it, or on an object of its module.
    """
    if _is_moved_by_hand(tensor):
        yield from _state_of(tensor, name, _DEEPEST_STATE)
        for attribute, state in states_of(module, tensor):
            yield from _state_of(state, f"{name}.{attribute}", _DEEPEST_STATE)


def states_of(module: nn.Module, tensor: torch.Tensor) -> list[tuple[str, Any]]:
    """The module's objects of the library that such a subclass is from."""
    library = _plain_type(tensor).__module__.partition(".")[0]
    return [
        (attribute, value)
        for attribute, value in (vars(module).items() if _is_moved_by_hand(tensor) else ())
        if type(value).__module__.partition(".")[0] == library and _is_state(value)
    ]


def own_states(tensor: Any) -> list[Any]:
    """The objects that hang on such a subclass, and on those."""

    def below(holder: Any, depth: int) -> Iterator[Any]:
        for value in vars(holder).values() if depth > 1 else ():
            if _is_state(value) and not isinstance(value, torch.Tensor | enum.Enum):
                yield from (value, *below(value, depth - 1))

    return list(below(tensor, _DEEPEST_STATE)) if _is_moved_by_hand(tensor) else []


def _plain_type(tensor: torch.Tensor) -> type:
    return tensor._plain_type if isinstance(tensor, Paged) else type(tensor)


def _is_moved_by_hand(tensor: torch.Tensor) -> bool:
    return _plain_type(tensor) not in (torch.Tensor, nn.Parameter) and not _wraps(tensor)


def _state_of(holder: Any, name: str, depth: int) -> Iterator[tuple[str, torch.Tensor]]:
    for attribute, value in vars(holder).items():
        if isinstance(value, torch.Tensor):
            yield from leaves(value, f"{name}.{attribute}")
        elif depth > 1 and _is_state(value):
            yield from _state_of(value, f"{name}.{attribute}", depth - 1)


def _is_state(value: Any) -> bool:
    return hasattr(value, "__dict__") and not callable(value)


def _wraps(tensor: torch.Tensor) -> bool:
    return not isinstance(tensor, Paged) and is_traceable_wrapper_subclass(tensor)


def _parts(wrapper: Any) -> tuple[dict[str, Any], Any]:
    attributes, context = wrapper.__tensor_flatten__()
    return {attribute: getattr(wrapper, attribute) for attribute in attributes}, context
