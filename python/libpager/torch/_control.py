"""What can be asked of a paged model, or changed, while it runs."""

from typing import Any

from libpager import _core
from libpager._errors import InvalidArgumentError, UnsupportedError
from libpager._pager import Pager, resolve_budget
from libpager.torch._budget import is_disabled
from libpager.torch._home import Home
from libpager.torch._modules import paged_tensors, roots_of


def homes_of(model: Any) -> list[Home]:
    """Empty only if paging is disabled."""
    homes = list(dict.fromkeys(tensor._home for tensor in paged_tensors(roots_of(model))))
    if not homes and not is_disabled():
        raise InvalidArgumentError(
            f"this {type(model).__name__} is not paged: use libpager.torch.page or from_pretrained"
        )
    return homes


def vbars_of(homes: list[Home]) -> list[_core.Vbar]:
    return list(dict.fromkeys(home.vbar for home in homes))


def stats(model: Any) -> dict[str, Any]:
    """`device` and the fields of pager_stats: of a paged model, or of a pipeline's whole pager."""
    homes = homes_of(model)
    if not homes:
        return _core.empty_stats("none")
    vbars = vbars_of(homes)
    fields = vbars[0].stats() if len(vbars) == 1 else _pager_of(model, homes).stats()
    fields["model_bytes"] = sum(home.layout.storage_bytes for home in homes)
    return fields


def set_budget(model: Any, budget: int | str) -> None:
    """Changes the budget of the model's pager, which other models may share.

    A percentage is of this model's bytes.
    """
    if homes := homes_of(model):
        size = sum(home.layout.storage_bytes for home in homes)
        _pager_of(model, homes).budget = resolve_budget(budget, size)


def revert(model: Any) -> None:
    """Undoes every edit in place: the weights have exactly the bits that they were paged with."""
    homes = homes_of(model)
    if not homes:
        raise UnsupportedError("PAGER_DISABLE is set, so the weights' first bits were not kept")
    for vbar in vbars_of(homes):
        vbar.revert()
    for home in homes:
        home.edited = False


def _pager_of(model: Any, homes: list[Home]) -> Pager:
    if any(home.pager is not homes[0].pager for home in homes):
        raise InvalidArgumentError(f"this {type(model).__name__} holds models of several pagers")
    return homes[0].pager
