"""Runs transformers' fused experts on the expert cache, so that no layer waits for its routing."""

import collections
import contextlib
import functools
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from libpager import _core
from libpager._errors import UnsupportedError
from libpager.torch._content import NO_ROOM
from libpager.torch._layout import LARGEST_ALIGNMENT, Layout
from libpager.torch._mixture import Form, Mixture, form_of
from libpager.torch._order import weights_of
from libpager.torch._out_of_memory import with_room
from libpager.torch._patches import wrap_once
from libpager.torch._routers import routers_in
from libpager.torch._slots import Slot
from libpager.torch._storage import Paged, view_of

_C: Any = torch._C
_Forward = Callable[..., Any]

MXFP4_EXPERTS = "Mxfp4GptOssExperts"
_MOE = "transformers.integrations.moe"
# These are known to read only the experts that are routed to, and to keep none.
_IMPLEMENTATIONS = ("auto", "batched_mm", "grouped_mm")
_MOST_TOKENS = 32  # More are a prompt's, which must not flush the cache.


def find_mixtures(modules: list[nn.Module]) -> None:
    """A vbar has one cache, so it goes to the kind of layer that there are the most of."""
    kinds: dict[Any, dict[tuple[Form, ...], list[list[Slot]]]] = collections.defaultdict(dict)
    routers, router_of = routers_in(modules), {}
    for module in modules:
        is_fused = hasattr(module, "is_concatenated") or type(module).__name__ == MXFP4_EXPERTS
        stacks = _stacks_of(module) if is_fused else None
        if stacks and (forms := _forms_of(stacks)) and not any(one[2].stack for one in stacks):
            kinds[stacks[0][2].vbar].setdefault(forms, []).append([slot for *_, slot in stacks])
            router_of[stacks[0][2]] = routers.get(module)
    for its_kinds in kinds.values():
        forms, layers = max(its_kinds.items(), key=lambda kind: len(kind[1]))
        mixture = Mixture(forms, layers, [router_of[layer[0]] for layer in layers])
        for number, layer in enumerate(layers):
            for slot, form in zip(layer, forms, strict=True):
                slot.stack = mixture, number, form
    interface = getattr(sys.modules.get(_MOE), "ExpertsInterface", None)
    if kinds:
        wrap_once(interface, "get_interface", _get_interface)


def _stacks_of(module: nn.Module) -> list[tuple[str, Layout, Slot]] | None:
    """Its own weights, if each is in a slot and unedited."""
    stacks = []
    for name, parameter in weights_of(module):
        if not isinstance(parameter, Paged):
            return None
        content, layout = view_of(parameter)
        slot = content.backing
        if not isinstance(slot, Slot) or slot.edited or slot.lead or content.size != slot.size:
            return None
        stacks.append((name, layout, slot))
    return stacks


def _forms_of(stacks: list[tuple[str, Layout, Slot]]) -> tuple[Form, ...] | None:
    forms = []
    for name, layout, slot in stacks:
        first = stacks[0]
        if not layout.shape or (layout.shape[0], slot.vbar) != (first[1].shape[0], first[2].vbar):
            return None
        size = layout.strides[0] * layout.dtype.itemsize
        # A product's kernel is chosen by its matrix's alignment, which a slot must then keep.
        is_aligned = size % LARGEST_ALIGNMENT == 0 or not name.endswith("_proj")
        is_whole = layout.extent() == (0, slot.size) and size * layout.shape[0] == slot.size
        if not (is_aligned and is_whole and slot.vbar and (form := form_of(name, layout, slot))):
            return None
        forms.append(form)
    fits = sum(len(form.parts) for form in forms) <= _core.MOST_PARTS
    return tuple(forms) if fits and forms[0].layout.shape[0] <= _core.MOST_EXPERTS else None


def _get_interface(plain: _Forward, interface: Any, name: str, default: _Forward) -> Any:
    forward = plain(interface, name, default)
    is_known = name in _IMPLEMENTATIONS and forward.__module__.startswith("transformers.")
    return functools.partial(_forward, interface, name) if is_known else forward


def _forward(interface: Any, name: str, module: Any, /, *args: Any, **kwargs: Any) -> Any:
    given = dict(zip(("hidden_states", "top_k_index", "top_k_weights"), args, strict=False))
    given |= kwargs
    hidden, ids = given["hidden_states"], given["top_k_index"]
    if (found := cached_layer(module, hidden, ids)) is None:
        return interface[name](module, *args, **kwargs)
    if name == "auto":
        name = sys.modules[_MOE].get_best_experts_implementation(module, hidden, ids)
    forward = interface[name]
    gathers = (
        name == "batched_mm"
        and ids.numel() <= _MOST_TOKENS * ids.shape[-1]
        and not getattr(module, "has_post_expert_norm", False)  # That takes the true ids.
    )

    def run(experts: Any, numbers: torch.Tensor) -> Any:
        return forward(experts, **given | {"top_k_index": numbers})

    return run_cached(run, module, found, hidden, ids, gathers=gathers)


def run_cached(
    run: Callable[[Any, torch.Tensor], Any],
    module: nn.Module,
    layer: tuple[Mixture, int],
    hidden: torch.Tensor,
    ids: torch.Tensor,
    *,
    gathers: bool,
) -> Any:
    """`run` gets a twin of the module whose weights lie in the cache, and its ids for those."""
    mixture, number = layer

    def on_stacks(stacks: dict[str, torch.Tensor], numbers: torch.Tensor) -> Any:
        count = len(next(iter(stacks.values())))  # Ids may be clamped to it.
        return run(twin_of(module, stacks | {"num_experts": count}), numbers)

    # Pinning by range needs less room, and a graph can hold a whole layer that the host fetches.
    with mixture.lock, contextlib.suppress(*NO_ROOM, UnsupportedError):
        if mixture.is_cached(ids.shape[-1]):
            guess = mixture.guess(number + 1, hidden, ids.shape[-1])
            call = functools.partial(mixture.call, on_stacks, number, ids, gathers, guess)
            return with_room(ids.device, call)
    return run(module, ids)


def twin_of(module: nn.Module, attributes: dict[str, Any]) -> Any:
    twin = object.__new__(type(module))
    vars(twin).update(vars(module), **attributes)
    return twin


def cached_layer(module: nn.Module, hidden: Any, ids: Any) -> tuple[Mixture, int] | None:
    """Its mixture and its number in that, if the cache may serve this call."""
    return _layer_of(module) if _may_be_served(module, hidden, ids) else None


def _may_be_served(module: Any, hidden: Any, ids: Any) -> bool:
    """Autograd and tracers would keep the cache's memory."""
    if type(hidden) is not torch.Tensor or type(ids) is not torch.Tensor or ids.numel() == 0:
        return False
    if _C._len_torch_dispatch_stack() or _C._is_tracing() or _C._are_functorch_transforms_active():
        return False
    trains = torch.is_grad_enabled() and any(
        one.requires_grad for one in (hidden, *module.parameters())
    )
    is_whole = not getattr(module, "_is_expert_parallel", False)
    return not trains and is_whole and ids.dtype in (torch.int32, torch.int64)


def _layer_of(module: nn.Module) -> tuple[Mixture, int] | None:
    """If its weights are still those that were paged."""
    stacks = _stacks_of(module)
    if not stacks or stacks[0][2].stack is None:
        return None
    mixture, number, _ = stacks[0][2].stack
    now = [(name, layout, slot.stack) for name, layout, slot in stacks]
    then = [(form.name, form.layout, (mixture, number, form)) for form in mixture.forms]
    return (mixture, number) if now == then else None
