"""The memory-budget planner."""

import json
import os
import warnings
from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

from libpager import _core
from libpager._errors import InvalidArgumentError
from libpager._forecast import Plan, Schedule, read_plan
from libpager._pager import host_budget_to_core, parse_size

_SCHEDULES = {None: 0, "together": _core.PLAN_TOGETHER, "in-turn": _core.PLAN_IN_TURN}

Size = int | str


def plan(
    *models: str | os.PathLike[str],
    budget: Size | Sequence[Size] | None = None,
    vram: Size | Sequence[Size] | None = None,
    compute: float | str | Sequence[float | str] | None = None,
    link: float | str | None = None,
    ram: Size | None = None,
    disk: float | str | None = None,
    context: int | None = None,
    batch: int = 1,
    reserve: Size | None = None,
    headroom: Size | None = None,
    schedule: Schedule | None = None,
    device: str = "auto",
    host_budget: Size | None = None,
    miss_rate: float | str | None = None,
) -> Plan:
    """Predicts whether models fit and how long a step takes, from their headers alone.

    It needs no GPU, and answers as `pagerctl plan` does. A size is bytes or a string such as
    "8GiB", a time is seconds or such as "100ms", and a rate is bytes a second or such as "25GB/s".
    With neither `budget` nor `vram`, it plans for the memory that is free on this machine.

    Args:
        *models: Each model's file, index or folder.
        budget: Device memory for weights alone: a size, or a share of all the models such as "50%".
            A list has one for each device.
        vram: In place of `budget`, the size of a whole card, which must also hold the KV cache, the
            `reserve` and the `headroom`. A list has one for each device.
        compute: The time of a step without paging: one for all models, or a list with one for each
            model or component of a pipeline. Without it, the predicted time is only a lower bound.
        link: The rate of copies from host to device. The default is 25 GB/s.
        ram: The RAM available on the host. The default is this machine's.
        disk: The rate at which the disk reads what RAM cannot hold. By default it is unknown.
        context: Tokens in the KV cache, for each sequence. The default is 4096, or the model's
            limit if that is less.
        batch: How many sequences run at once.
        reserve: The part of each whole card that is set aside for activations. The default is an
            eighth, up to 1 GiB.
        headroom: The part of each whole card that is left free. The default is a sixteenth, up to
            512 MiB.
        schedule: "together" if the models share the budget and take turns step by step, or
            "in-turn" if they run one after another, each with all of it. The default is "in-turn"
            if there is a diffusers pipeline, and otherwise "together".
        device: The device to plan for, named as for `Pager`. Given `budget` or `vram`, "cuda" and
            "hip" mean a usual card of that vendor, which need not be present.
        host_budget: The part of `ram` that is for the models: a size, or a share of them. The
            default is what a `Pager` would choose.
        miss_rate: For a mixture of experts, the fraction of lookups that miss the expert cache,
            such as 0.17 or "17%". `compute` is then the time of one token.

    Returns:
        The prediction. If the models do not fit, its `fits` is False, and nothing is raised. What
        is odd about a model's files gives a `UserWarning`.
    """
    if budget is not None and vram is not None:
        raise InvalidArgumentError("give a budget for weights or the vram of a card, not both")
    if schedule not in _SCHEDULES:
        raise InvalidArgumentError(f'{schedule!r} is not a schedule: use "together" or "in-turn"')
    opened = [_core.Model(os.fsencode(model)) for model in models]
    whole = sum(model.size for model in opened)
    memory = budget if vram is None else vram
    if isinstance(memory, Sequence) and not isinstance(memory, str) and not memory:
        raise InvalidArgumentError("the list of devices is empty")
    answer = json.loads(
        _core.plan(
            opened,
            device=str(device),
            memory=[parse_size(size, whole or 1) for size in _listed(memory)],
            compute=[_seconds(time) for time in _listed(compute)],
            link_rate=_rate(link),
            disk_rate=_rate(disk),
            ram=_size(ram),
            context=0 if context is None else _count("context", context),
            batch=_count("batch", batch),
            reserve=_size(reserve),
            headroom=_size(headroom),
            flags=_SCHEDULES[schedule] | (0 if vram is None else _core.PLAN_WHOLE_CARD),
            host_budget=host_budget_to_core(host_budget, whole or 1),
            miss_rate=_miss_rate(miss_rate),
        )
    )
    for warning in answer["warnings"]:
        warnings.warn(warning, stacklevel=2)
    return read_plan(answer)


def _listed(given: Any) -> list[Any]:
    if given is None:
        return []
    return list(given) if isinstance(given, Sequence) and not isinstance(given, str) else [given]


def _number(given: object, kind: str) -> float:
    if isinstance(given, bool) or not isinstance(given, Real):
        raise InvalidArgumentError(f"{given!r} is not a {kind}: give a number or a string")
    return float(given)


def _seconds(time: float | str) -> float:
    return _core.parse_duration(time) if isinstance(time, str) else _number(time, "time")


def _rate(rate: float | str | None) -> float:
    if rate is None:
        return 0
    return _core.parse_rate(rate if isinstance(rate, str) else repr(_number(rate, "rate")))


def _miss_rate(rate: object) -> float:
    if rate is None:
        return 0
    if isinstance(rate, str) and rate.strip().endswith("%"):
        rate = _core.parse_size(rate, 10**9) / 10**9
    if isinstance(rate, bool) or not isinstance(rate, Real) or not 0 < float(rate) <= 1:
        raise InvalidArgumentError(f"a miss rate is above 0 and at most 1, not {rate!r}")
    return float(rate)


def _size(size: Size | None) -> int:
    return 0 if size is None else parse_size(size) or _core.PLAN_NOTHING


def _count(name: str, count: object) -> int:
    if isinstance(count, bool) or not isinstance(count, Integral) or not 0 < int(count) < 2**63:
        raise InvalidArgumentError(f"the {name} must be a whole number above 0, not {count!r}")
    return int(count)
