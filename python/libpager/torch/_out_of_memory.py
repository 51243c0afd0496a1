"""Makes weights give way when PyTorch finds no memory for an operation's result."""

from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

import torch

if TYPE_CHECKING:
    from libpager.torch._tensor import PagedTensor

_Result = TypeVar("_Result")


def retry_with_room(tensor: "PagedTensor", operation: Callable[[], _Result]) -> _Result:
    """Call it while handling the error, which it raises again if there is no room to make.

    Only a budget with a headroom gives way. That is widened for this operation alone: afterwards
    the pager sees for itself what PyTorch has taken.
    """
    pager = tensor._home.pager
    if tensor.is_cuda and torch.cuda.is_current_stream_capturing():
        raise
    usual = headroom = pager.headroom
    if usual == 0:
        raise
    try:
        while True:
            before = pager.budget
            pager.headroom = headroom = 2 * headroom
            try:
                return operation()
            except torch.OutOfMemoryError:
                if pager.budget == before and headroom > before:
                    raise
    finally:
        pager.headroom = usual
