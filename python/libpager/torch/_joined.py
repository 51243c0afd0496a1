"""Tensors that a loader joins from several in its files, as transformers fuses experts.

Each is computed from its pieces whenever it is read. page() pages those pieces instead.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from libpager.torch._content import Content, Derived, View
from libpager.torch._files import join_windows
from libpager.torch._layout import Layout
from libpager.torch._storage import Paged, address_outside_a_scope, content_of, new_tensor, view_of

_SMALLEST_PIECE = 16 << 10  # Smaller ones would cost more in copies than they save in RAM.


class _Joined(Derived):
    def __init__(self, windows: list[torch.Tensor]) -> None:
        super().__init__([])
        self.windows = windows

    def compute(self, first: int, count: int) -> torch.Tensor:
        return join_windows(self.windows, first, count)


def joined(windows: list[torch.Tensor], layout: Layout) -> Paged:
    content = Content(torch.device("cpu"), _size_of(windows), _Joined(windows))
    return new_tensor(View(content, layout), Paged._view_type)


def pieces_of(tensor: torch.Tensor) -> list[torch.Tensor] | None:
    """Its windows, if it shows all of a joined tensor, in their order."""
    if not isinstance(tensor, Paged):
        return None
    content, layout = view_of(tensor)
    is_whole = tensor.is_contiguous() and layout.extent() == (0, content.size)
    return content.backing.windows if is_whole and isinstance(content.backing, _Joined) else None


def start_of(tensor: torch.Tensor) -> int:
    """Its address, or for a joined one a number that tells ties apart as well."""
    if isinstance(tensor, Paged) and pieces_of(tensor):
        return address_outside_a_scope(content_of(tensor))
    return tensor.data_ptr()


class Joining(TorchFunctionMode):
    """Within it, cat() and stack() of mapped tensors copy nothing."""

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if func in (torch.cat, torch.stack) and args and kwargs.keys() <= {"dim"}:
            dim = args[1] if len(args) > 1 else kwargs.get("dim", 0)
            if (result := _join(func, args[0], dim)) is not None:
                return result
        return func(*args, **kwargs)


def _join(func: Callable[..., Any], tensors: Sequence[torch.Tensor], dim: int) -> Paged | None:
    pieces = [pieces_of(one) or _as_mapped(one) for one in tensors]
    if len(tensors) < 2 or not all(pieces) or len({one.dtype for one in tensors}) > 1:
        return None
    shaped = functools.cache(functools.partial(torch.empty, dtype=tensors[0].dtype, device="meta"))
    try:
        like = func([shaped(one.shape) for one in tensors], dim)
    except (RuntimeError, IndexError):
        return None  # The function itself gives its usual error.
    rows = math.prod(like.shape[:dim])
    if min(one.nbytes for one in tensors) < rows * _SMALLEST_PIECE:
        return None
    cut = [_cut(windows or [], rows) for windows in pieces]
    return joined(
        [one for row in zip(*cut, strict=True) for part in row for one in part], Layout.of(like)
    )


def _as_mapped(tensor: torch.Tensor) -> list[torch.Tensor] | None:
    """PyTorch cannot resize memory that is not its own, such as a mapping."""
    is_plain = type(tensor) is torch.Tensor and tensor.is_cpu and not tensor.requires_grad
    if not is_plain or not tensor.is_contiguous() or tensor.untyped_storage().resizable():
        return None
    return [tensor.view(-1).view(torch.uint8)]


def _cut(windows: list[torch.Tensor], count: int) -> list[list[torch.Tensor]]:
    """Into runs of equal size."""
    size, done = _size_of(windows) // count, 0
    runs: list[list[torch.Tensor]] = [[] for _ in range(count)]
    for rest in windows:
        while rest.nbytes > (room := size - done % size):
            runs[done // size].append(rest[:room])
            rest, done = rest[room:], done + room
        runs[done // size].append(rest)
        done += rest.nbytes
    return runs


def _size_of(windows: list[torch.Tensor]) -> int:
    return sum(one.nbytes for one in windows)  # len() takes twenty times as long.
