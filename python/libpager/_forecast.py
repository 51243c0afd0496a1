"""What the planner answers. The fields are the keys of `pagerctl plan --json`; None is unknown."""

from dataclasses import dataclass
from typing import Any, Literal

Limit = Literal["compute", "link", "disk", "memory", "unknown"]
Schedule = Literal["together", "in-turn"]


@dataclass(frozen=True, slots=True)
class BlockPlan:
    """A block of a model, such as a transformer layer, or a run of weights between blocks."""

    name: str
    """The name of the block, or of the run's first weight."""
    weight_count: int
    """How many weights it has."""
    bytes: int
    """The size of those weights."""
    streamed_bytes: int
    """The part of `bytes` that is copied to the device in every step, counted before packing."""
    read_in_place: bool
    """Whether it is an embedding table that stays in RAM, where the device reads its rows."""


@dataclass(frozen=True, slots=True)
class PartPlan:
    """The part of one model that runs on one device."""

    device: int
    """The device's index in `Plan.devices`."""
    page_bytes: int
    """The size of a page, the unit in which weights come and go."""
    resident_bytes: int
    """Device memory for the weights that stay there."""
    ring_bytes: int
    """Device memory in which the other weights take turns."""
    packed_bytes: int
    """Device memory for weights in packed (losslessly compressed) form."""
    pinned_copy_bytes: int
    """Locked RAM for copies of embedding tables, and of weights that stream."""
    streamed_bytes_per_step: int
    """What is copied to the device in every step."""
    decoded_bytes_per_step: int
    """What the device unpacks in every step."""
    staged_bytes_per_step: int
    """What the CPU must copy into locked RAM in every step, before the device can take it."""
    blocks: tuple[BlockPlan, ...]
    """Its blocks, in order."""


@dataclass(frozen=True, slots=True)
class TokenPlan:
    """What generating one token with a mixture of experts is expected to read.

    With a `miss_rate`, it is for one token of each sequence in the batch.
    """

    read_bytes: int
    """The size of the weights that the token uses."""
    streamed_bytes: int
    """The part of that which must be copied to the device."""
    link_seconds: float
    """How long those copies take."""


@dataclass(frozen=True)
class _Step:
    """The bytes and times of a step are None if the models do not fit."""

    model_bytes: int
    """The size of all weights."""
    resident_bytes: int | None
    """Device memory for the weights that stay there."""
    ring_bytes: int | None
    """Device memory in which the other weights take turns."""
    packed_bytes: int | None
    """Device memory for weights in packed (losslessly compressed) form."""
    pinned_copy_bytes: int | None
    """Locked RAM for copies of embedding tables, and of weights that stream."""
    streamed_bytes_per_step: int | None
    """What is copied to the device in every step."""
    decoded_bytes_per_step: int | None
    """What the device unpacks in every step."""
    staged_bytes_per_step: int | None
    """What the CPU must copy into locked RAM in every step, before the device can take it."""
    disk_bytes_per_step: int | None
    """What is read from disk in every step, because RAM cannot hold it."""
    step_seconds: float | None
    """The time of a step once paging has settled."""
    step_is_lower_bound: bool
    """Whether a step may take longer, since the compute time or a needed disk rate is unknown."""
    first_step_seconds: float | None
    """The time of a step that starts with nothing on the device, as after a switch of models."""
    compute_seconds: float | None
    """The time of a step without paging, or None if `compute` was not given."""
    link_seconds: float | None
    """The time that a step's copies to the device take, much of which may overlap compute."""
    decode_seconds: float | None
    """The time that the device spends unpacking in a step."""
    tokens_per_second: float | None
    """The speed of a single language model, over its whole batch, or None if it is unknown."""
    limited_by: Limit
    """What sets the time of a step.

    It is "compute" (which includes unpacking), "link", "disk" or "unknown", or "memory" if the
    models do not fit.
    """


@dataclass(frozen=True)
class DevicePlan:
    """How a device's memory is divided."""

    budget_bytes: int
    """The device memory that there is for weights."""
    minimum_budget_bytes: int
    """The smallest budget that works."""
    full_budget_bytes: int
    """The budget from which all weights stay on the device, and none is packed."""
    bookkeeping_bytes: int
    """The part of the budget that the driver takes for its page tables and streams."""
    vram_bytes: int | None
    """The memory of the whole card. None if only a `budget` was given."""
    reserve_bytes: int | None
    """What is set aside for activations. None if only a `budget` was given."""
    headroom_bytes: int | None
    """What is left free. None if only a `budget` was given."""
    kv_cache_bytes: int | None
    """The size of the KV cache.

    In a `Plan` it is None if it is unknown. For one device it is None if only a `budget` was given.
    """


@dataclass(frozen=True)
class ModelPlan(_Step):
    """The prediction for one model, or one component of a pipeline.

    If the models do not fit, the bytes and times of a step are None.
    """

    name: str
    """The model's path, or the component's name."""
    context: int | None
    """The tokens that its KV cache holds for each sequence, or None if it has no known cache."""
    kv_cache_bytes: int | None
    """The size of its KV cache, or None if it is unknown."""
    one_token: TokenPlan | None
    """What one token reads, if it is a mixture of experts, whose step reads every expert."""
    parts: tuple[PartPlan, ...]
    """Its part on each device. Empty if the models do not fit."""


@dataclass(frozen=True, repr=False)
class Plan(_Step, DevicePlan):
    """What `plan()` predicts, in total over all models and devices.

    A step is one step of each model. If the models do not fit, its bytes and times are None. For
    models that run in turn, the resident, ring and packed bytes are those of the model that takes
    the most. The attributes are the keys of `pagerctl plan --json`.
    """

    fits: bool
    """Whether every device's budget is large enough to run the models, with paging."""
    complete: bool
    """False if the figures leave out something, which `unknown` names."""
    no_cost_budget_bytes: int | None
    """The budget from which paging adds at most 2% to a step. None without `compute`."""
    host_budget_bytes: int
    """The RAM that the models may take."""
    link_bytes_per_second: float
    """The rate of copies from host to device that the times rest on."""
    schedule: Schedule
    """Whether the models run "together" or "in-turn"."""
    unknown: tuple[str, ...]
    """A sentence for each thing that the figures leave out."""
    assumptions: tuple[str, ...]
    """A sentence for each thing that was assumed, or read from this machine."""
    warnings: tuple[str, ...]
    """A sentence for each thing that is odd about the models' files."""
    devices: tuple[DevicePlan, ...]
    """How the memory of each device is divided."""
    models: tuple[ModelPlan, ...]
    """The prediction for each model, or each component of a pipeline."""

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
