"""Keeps a loader that copies its checkpoint into a module from doing so."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

_TAG = "_libpager_stands_for_a_copy"


@contextlib.contextmanager
def keep_mapped() -> Iterator[None]:
    """Within it, on this thread, load_state_dict() leaves a checkpoint's tensors in their files.

    It is for a loader that you cannot change. A parameter on the CPU takes a mapped tensor of its
    own dtype and layout in place of a copy, so page() then pages it from that file.
    """
    with _Adopting():
        yield


def stands_for_a_copy(tensor: torch.Tensor) -> bool:
    """Whether the plain model would have it in memory of its own, which is aligned."""
    return _TAG in vars(tensor)


class _Adopting(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self._taken: set[int] = set()

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        if func is not torch.Tensor.copy_ or len(args) < 2 or not self._can_adopt(*args[:2]):
            return func(*args, **(kwargs or {}))
        parameter, source = args[:2]
        self._taken.add(source.data_ptr())
        parameter.data = source
        vars(parameter)[_TAG] = True
        return parameter

    def _can_adopt(self, parameter: torch.Tensor, source: torch.Tensor) -> bool:
        return (
            type(parameter) is nn.Parameter
            and type(source) is torch.Tensor
            and _is_whole_on_cpu(parameter)
            and _is_whole_on_cpu(source)
            and (parameter.dtype, parameter.shape) == (source.dtype, source.shape)
            and parameter.is_inference() == source.is_inference()
            # PyTorch cannot resize memory that is not its own, such as a mapping.
            and not source.untyped_storage().resizable()
            # Two copies of one tensor must not share edits.
            and source.data_ptr() not in self._taken
        )


def _is_whole_on_cpu(tensor: torch.Tensor) -> bool:
    return tensor.is_cpu and tensor.layout == torch.strided and tensor.is_contiguous()
