"""What revert() must put back beside a weight's bytes: a parameter that was replaced, as after a
merge into quantized weights, and the state that says how those bytes are read."""

import weakref
from typing import Any, NamedTuple

import torch
from torch import nn

from libpager._errors import UnsupportedError
from libpager.torch._assignment import take_over
from libpager.torch._storage import Paged
from libpager.torch._wrappers import leaves, own_states, states_of

_SIZES = ("in_features", "out_features", "num_embeddings", "embedding_dim")


class _AsPaged(NamedTuple):
    parameters: set[str]
    sizes: dict[str, Any]


_as_paged: "weakref.WeakKeyDictionary[nn.Module, _AsPaged]" = weakref.WeakKeyDictionary()


class _Originals(dict[str, tuple[torch.Tensor, list[tuple[Any, dict[str, Any]]]]]):
    """With the states that went with each. It hangs on its module, which they may refer to."""

    def __reduce__(self) -> Any:
        return dict, ()


class _States(dict[str, list[tuple[Any, dict[str, Any]]]]):
    """Those that hung on each parameter, with their fields. It hangs on its module too."""

    __reduce__ = _Originals.__reduce__


def _has_paged_bytes(tensor: torch.Tensor | None) -> bool:
    return tensor is not None and any(isinstance(leaf, Paged) for _, leaf in leaves(tensor))


def remember_parameters(modules: list[nn.Module]) -> None:
    for module in modules:
        names = {name for name, one in module._parameters.items() if _has_paged_bytes(one)}
        sizes = {name: vars(module)[name] for name in _SIZES if name in vars(module)}
        _as_paged[module] = _AsPaged(names, sizes)
        # On some CPUs, bitsandbytes reorders a weight in its first step, and notes that there.
        states = {name: own_states(module._parameters[name]) for name in names}
        if any(states.values()):
            vars(module)["_paged_states"] = _States(
                {name: [(one, dict(vars(one))) for one in its] for name, its in states.items()}
            )


def forget_parameters(modules: list[nn.Module]) -> None:
    for module in modules:
        _as_paged.pop(module, None)
        vars(module).pop("_paged_originals", None)
        vars(module).pop("_paged_states", None)


def before_registration(module: nn.Module, name: str, new: nn.Parameter | None) -> None:
    """The old one is kept for revert(), and the new one is paged in its place."""
    old = module._parameters.get(name)
    if old is None or new is None or new is old or module not in _as_paged:
        return
    if name not in _as_paged[module].parameters or new.is_meta:
        return
    if not isinstance(originals := vars(module).get("_paged_originals"), _Originals):
        originals = vars(module)["_paged_originals"] = _Originals()
    originals.setdefault(name, (old, [(one, dict(vars(one))) for _, one in states_of(module, old)]))
    if originals[name][0] is new:
        del originals[name]
    elif isinstance(old, Paged):
        take_over(old, new)


def require_restorable(modules: list[nn.Module]) -> None:
    for module in (one for one in modules if one in _as_paged):
        names, sizes = _as_paged[module]
        kind = type(module).__name__
        if any(vars(module).get(name) != size for name, size in sizes.items()):
            raise UnsupportedError(f"cannot revert a resized {kind}: resize it back first")
        for name in names - vars(module).get("_paged_originals", {}).keys():
            if (now := module._parameters.get(name)) is not None and not _has_paged_bytes(now):
                raise UnsupportedError(f"cannot revert {kind}.{name}, whose paged tensor is gone")


def restore_parameters(modules: list[nn.Module]) -> None:
    for module in modules:
        for name, (original, states) in vars(module).pop("_paged_originals", {}).items():
            if name in module._parameters:
                module._parameters[name] = original
                for state, fields in states:
                    vars(state).update(fields)
        for name, states in vars(module).get("_paged_states", {}).items():
            if (parameter := module._parameters.get(name)) is not None:
                for state, fields in states:
                    vars(state).clear()
                    vars(state).update(_moved(fields, parameter.device))


def _moved(fields: dict[str, Any], device: torch.device) -> dict[str, Any]:
    return {
        name: value.to(device) if isinstance(value, torch.Tensor) else value
        for name, value in fields.items()
    }


def replaced_in(modules: list[nn.Module]) -> list[Paged]:
    kept = (one for module in modules for one in vars(module).get("_paged_originals", {}).values())
    return [leaf for original, _ in kept for _, leaf in leaves(original) if isinstance(leaf, Paged)]
