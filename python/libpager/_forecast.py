"""What the planner answers. The fields are the keys of `pagerctl plan --json`; None is unknown."""

from dataclasses import dataclass
from typing import Any, Literal

Limit = Literal["compute", "link", "disk", "memory", "unknown"]
Schedule = Literal["together", "in-turn"]


@dataclass(frozen=True, slots=True)
class BlockPlan:
    """A block of a model, or a run of weights between blocks."""

    name: str
    weight_count: int
    bytes: int
    streamed_bytes: int
    """Of `bytes`, so before any packing."""
    read_in_place: bool


@dataclass(frozen=True, slots=True)
class PartPlan:
    """What one device has of one model."""

    device: int
    page_bytes: int
    resident_bytes: int
    ring_bytes: int
    packed_bytes: int
    pinned_copy_bytes: int
    streamed_bytes_per_step: int
    decoded_bytes_per_step: int
    staged_bytes_per_step: int
    blocks: tuple[BlockPlan, ...]


@dataclass(frozen=True, slots=True)
class TokenPlan:
    """What decoding one token of a mixture of experts is expected to read."""

    read_bytes: int
    streamed_bytes: int
    link_seconds: float


@dataclass(frozen=True)
class _Step:
    """The bytes and times of a step are None if the models do not fit."""

    model_bytes: int
    resident_bytes: int | None
    ring_bytes: int | None
    packed_bytes: int | None
    pinned_copy_bytes: int | None
    """RAM for copies of tables, and of pages that stream."""
    streamed_bytes_per_step: int | None
    decoded_bytes_per_step: int | None
    staged_bytes_per_step: int | None
    disk_bytes_per_step: int | None
    step_seconds: float | None
    step_is_lower_bound: bool
    first_step_seconds: float | None
    compute_seconds: float | None
    link_seconds: float | None
    decode_seconds: float | None
    tokens_per_second: float | None
    """Of one language model, over its whole batch."""
    limited_by: Limit


@dataclass(frozen=True)
class DevicePlan:
    """How a device's memory is divided."""

    budget_bytes: int
    minimum_budget_bytes: int
    full_budget_bytes: int
    """With this much, nothing streams or is packed."""
    bookkeeping_bytes: int
    vram_bytes: int | None
    reserve_bytes: int | None
    headroom_bytes: int | None
    kv_cache_bytes: int | None


@dataclass(frozen=True)
class ModelPlan(_Step):
    """One model, or one component of a pipeline."""

    name: str
    context: int | None
    kv_cache_bytes: int | None
    one_token: TokenPlan | None
    parts: tuple[PartPlan, ...]


@dataclass(frozen=True, repr=False)
class Plan(_Step, DevicePlan):
    """The totals over all models and devices. A step is one step of each model."""

    fits: bool
    complete: bool
    """False if the figures leave out something, which `unknown` names."""
    no_cost_budget_bytes: int | None
    """The budget from which paging adds at most 2% to a step."""
    host_budget_bytes: int
    link_bytes_per_second: float
    schedule: Schedule
    unknown: tuple[str, ...]
    assumptions: tuple[str, ...]
    warnings: tuple[str, ...]
    devices: tuple[DevicePlan, ...]
    models: tuple[ModelPlan, ...]

    def __repr__(self) -> str:
        shown = ["fits", "complete", "budget_bytes", "streamed_bytes_per_step", "step_seconds"]
        return f"<libpager.Plan {', '.join(f'{key}={getattr(self, key)}' for key in shown)}>"


def _read_part(part: dict[str, Any]) -> PartPlan:
    part = part | {"blocks": tuple(BlockPlan(**block) for block in part["blocks"])}
    return PartPlan(**part)


def _read_model(model: dict[str, Any]) -> ModelPlan:
    token = model["one_token"] and TokenPlan(**model["one_token"])
    model = model | {"one_token": token, "parts": tuple(map(_read_part, model["parts"]))}
    return ModelPlan(**model)


def read_plan(plan: dict[str, Any]) -> Plan:
    plan = plan | {
        "unknown": tuple(plan["unknown"]),
        "assumptions": tuple(plan["assumptions"]),
        "warnings": tuple(plan["warnings"]),
        "devices": tuple(DevicePlan(**device) for device in plan["devices"]),
        "models": tuple(map(_read_model, plan["models"])),
    }
    return Plan(**plan)
