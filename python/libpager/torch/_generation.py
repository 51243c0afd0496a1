"""Where generate() would compile a model, a paged one runs each token as one CUDA graph."""

import contextlib
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import nn
from torch.nn.modules import module as modules
from torch.utils import _pytree as pytree

from libpager._errors import Error
from libpager.torch._buffers import was_paged
from libpager.torch._control import slots_in
from libpager.torch._graph import Graph, capture
from libpager.torch._patches import wrap_once
from libpager.torch._replacing import replacing

_STEPS_BEFORE_CAPTURE = 3
_WAIT_WARNING = "called a synchronizing"
_CHANGES_IN_BUDGET = 16  # A smaller one does not repay a new graph.


def guard_generation() -> None:
    base = getattr(sys.modules.get("transformers.modeling_utils"), "PreTrainedModel", None)
    wrap_once(base, "get_compiled_call", _get_compiled_call)


def _get_compiled_call(plain: Callable[..., Any], model: Any, *args: Any, **kwargs: Any) -> Any:
    """The compiler would capture graphs outside any capture scope."""
    is_ours = was_paged(model) and model.device.type == "cuda"
    return TokenRunner(model) if is_ours else plain(model, *args, **kwargs)


class TokenRunner:
    """Calls a model for one generate(), and replays the call once it has repeated."""

    def __init__(self, model: nn.Module) -> None:
        self._model = model
        self._pagers = list({slot.placement.pager for slot in slots_in(model)})
        self._may_capture = not _has_hooks(model)  # A replay would not call them.
        self._start_over(None)

    def _start_over(self, form: Any) -> None:
        self._form, self._steps = form, 0
        self._graph: Graph | None = None

    def __call__(self, **inputs: Any) -> Any:
        leaves, structure = pytree.tree_flatten(inputs, _is_cache)
        form = structure, [_form_of(leaf) for leaf in leaves]
        if form != self._form or (self._graph is not None and self._has_new_budget()):
            self._start_over(form)
        if self._graph is None and self._may_capture and self._steps >= _STEPS_BEFORE_CAPTURE:
            self._capture(leaves, structure)
        if self._graph is not None:
            for ours, given in zip(self._leaves, leaves, strict=True):
                if isinstance(ours, torch.Tensor):
                    ours.copy_(given)
            try:
                self._graph.replay()
                return pytree.tree_map_only(torch.Tensor, torch.clone, self._outputs, _is_cache)
            except Error:  # It was not launched. A lasting cause fails the plain call too.
                self._start_over(form)
        self._steps += 1
        if self._steps != _STEPS_BEFORE_CAPTURE or not self._may_capture:
            return self._model(**inputs)
        with _counting_waits() as waits:
            outputs = self._model(**inputs)
        self._may_capture = not waits
        return outputs

    def _has_new_budget(self) -> bool:
        budgets = zip(self._pagers, self._budgets, strict=True)
        return any(abs(pager.budget - then) > then // _CHANGES_IN_BUDGET for pager, then in budgets)

    def _capture(self, leaves: list[Any], structure: pytree.TreeSpec) -> None:
        self._leaves = pytree.tree_map_only(torch.Tensor, torch.clone, leaves, _is_cache)
        try:
            with _choosing_as_before(), capture(self._model) as graph:
                self._outputs = self._model(**pytree.tree_unflatten(self._leaves, structure))
        except (Error, torch.OutOfMemoryError):
            self._may_capture = False
            return
        self._graph, self._budgets = graph, [pager.budget for pager in self._pagers]


def _is_cache(value: Any) -> bool:
    return isinstance(value, sys.modules["transformers.cache_utils"].Cache)


def _form_of(value: Any) -> Any:
    """All of an argument that a graph would have built in."""
    if isinstance(value, torch.Tensor):
        return value.shape, value.stride(), value.dtype, value.device
    return _state_of(value)


def _state_of(value: Any) -> Any:
    """A cache that counts its tokens in Python has another in each step, and is never captured."""
    if isinstance(value, torch.Tensor):
        return value.data_ptr(), value.shape
    if isinstance(value, list | tuple):
        return [_state_of(one) for one in value]
    if isinstance(value, dict):
        return {name: _state_of(one) for name, one in value.items()}
    is_of_a_cache = _is_cache(value) or type(value).__module__ == "transformers.cache_utils"
    return _state_of(vars(value)) if is_of_a_cache else value


def _has_hooks(model: nn.Module) -> bool:
    everywhere = modules._global_forward_hooks or modules._global_forward_pre_hooks
    return bool(everywhere) or any(
        one._forward_hooks or one._forward_pre_hooks for one in model.modules()
    )


@contextlib.contextmanager
def _counting_waits() -> Iterator[list[warnings.WarningMessage]]:
    """A capture that meets one would fail, and leave PyTorch's random generator unusable."""
    waits: list[warnings.WarningMessage] = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("ignore", "Synchronization debug mode")
        warnings.filterwarnings("always", f".*{_WAIT_WARNING}")
        before = torch.cuda.get_sync_debug_mode()
        torch.cuda.set_sync_debug_mode("warn")
        try:
            yield waits
        finally:
            torch.cuda.set_sync_debug_mode(before)
    for one in caught:
        if _WAIT_WARNING in str(one.message):
            waits.append(one)
        else:
            warnings.showwarning(one.message, one.category, one.filename, one.lineno)


def _choosing_as_before() -> contextlib.AbstractContextManager[None]:
    """In a capture, transformers may choose other kernels for experts, and so other bits."""
    moe = sys.modules.get("transformers.integrations.moe")
    if not hasattr(moe, "is_cuda_stream_capturing"):
        return contextlib.nullcontext()
    return replacing(moe, "is_cuda_stream_capturing", lambda plain: False)
