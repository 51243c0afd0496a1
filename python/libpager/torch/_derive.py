"""An edit that is made again each time its weight is read, and so takes no memory."""

import contextlib
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from libpager._errors import InvalidArgumentError
from libpager.torch._budget import is_disabled
from libpager.torch._content import Content, Derived, View, lock
from libpager.torch._conversion import layout_after
from libpager.torch._device import current_stream
from libpager.torch._layout import Layout, empty_window
from libpager.torch._storage import Paged, new_tensor, origin_of, point_at, view_of

_C: Any = torch._C
Edit = Callable[..., torch.Tensor | Sequence[torch.Tensor]]


class _Recipe:
    """One call makes all the parts of a quantized weight, which are then read one by one."""

    _latest: "Callable[[], _Recipe | None]" = staticmethod(lambda: None)

    def __init__(self, edit: Edit, befores: list[Paged]) -> None:
        self._edit, self._befores = edit, befores
        self._is_inference = torch.is_inference_mode_enabled()
        self._keys = _C._dispatch_tls_local_include_set(), _C._dispatch_tls_local_exclude_set()
        self._unread: dict[tuple[int, int], torch.Tensor] = {}

    def copy_part(self, index: int, target: torch.Tensor) -> None:
        stream = current_stream(target.device)
        with self._as_when_it_was_given():
            part = self._unread.pop((stream, index), None)
            if part is None:
                parts = self._compute()
                part = parts[index]
                self._unread = {(stream, at): one for at, one in enumerate(parts) if at != index}
            target.copy_(part)

    def _compute(self) -> list[torch.Tensor]:
        if (earlier := _Recipe._latest()) is not None:
            earlier._unread = {}  # So that at most one weight waits outside the budget.
        _Recipe._latest = weakref.ref(self)
        return _results_of(self._edit, self._befores)

    @contextlib.contextmanager
    def _as_when_it_was_given(self) -> Iterator[None]:
        """A read comes from deep in the dispatcher, and perhaps under another autocast."""
        with (
            torch.inference_mode(self._is_inference),
            torch.no_grad(),
            _C._ForceDispatchKeyGuard(*self._keys),
            _C._EnableTorchFunction(),
        ):
            yield


class _Part(Derived):
    def __init__(self, sources: list[View], recipe: _Recipe, index: int, layout: Layout) -> None:
        super().__init__(sources)
        self._recipe, self._index, self._layout = recipe, index, layout

    def compute(self, first: int, count: int) -> torch.Tensor:
        window = empty_window(self._layout.extent()[1], self.sources[0].content.device)
        self._recipe.copy_part(self._index, self._layout.over(window))
        return window[first : first + count]


def derive(edit: Edit, *weights: torch.Tensor) -> None:
    """From now on the paged `weights` are `edit(*what they were)`, called whenever they are read.

    `edit` returns a tensor of the same shape and dtype for each, with the same bits every time. It
    must neither change its arguments nor refer to `weights` themselves. revert() undoes it.
    """
    if is_disabled():
        with torch.no_grad():
            results = [one.clone() for one in _results_of(edit, weights)]
            for weight, result in zip(weights, results, strict=True):
                weight.copy_(result)
        return
    paged = {one: home for one in weights if isinstance(one, Paged) and (home := origin_of(one))}
    if not weights or len(paged) < len(weights):
        raise InvalidArgumentError("derive() takes paged weights, each once")
    with lock:
        sources = {weight: view_of(weight) for weight in paged}
        recipe = _Recipe(edit, [new_tensor(view, one._view_type) for one, view in sources.items()])
        for index, (weight, (source, before)) in enumerate(sources.items()):
            layout = layout_after(before, before.dtype)
            part = _Part(list(sources.values()), recipe, index, layout)
            content = Content(source.device, layout.extent()[1], part)
            content.home, content.origin = paged[weight].slot, paged[weight]
            point_at(weight, View(content, layout))
    torch.autograd.graph.increment_version(weights)


def _results_of(edit: Edit, befores: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    made = edit(*befores)
    results = [made] if isinstance(made, torch.Tensor) else list(made)
    if [Layout.of(one)[:2] for one in results] != [Layout.of(one)[:2] for one in befores]:
        raise InvalidArgumentError("derive()'s edit must keep each weight's shape and dtype")
    return results
