from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any, TypeVar, overload

_Result = TypeVar("_Result")

NO_PINNING: int
BUDGET_AUTO: int
PIN_ROWS: int
PIN_WRITE: int
TENSOR_TABLE: int
TENSOR_ROUTED: int
PLAN_WHOLE_CARD: int
PLAN_TOGETHER: int
PLAN_IN_TURN: int
PLAN_NOTHING: int

def version() -> str: ...
def parse_size(text: str, whole: int) -> int: ...
def parse_rate(text: str) -> float: ...
def parse_duration(text: str) -> float: ...
def plan(
    models: Sequence[Model],
    device: str,
    memory: Sequence[int],
    compute: Sequence[float],
    link_rate: float,
    disk_rate: float,
    ram: int,
    context: int,
    batch: int,
    reserve: int,
    headroom: int,
    flags: int,
    host_budget: int,
) -> str: ...
def bytes_capsule(address: int, size: int, device_type: int, device_index: int) -> Any: ...
def call_pinned(
    function: Callable[[list[Any]], _Result],
    uses: Sequence[tuple[Operand, bool, Sequence[tuple[int, int]]]],
    flags: int = 0,
) -> _Result: ...
def launch(replay: Callable[[], object], graphs: Sequence[Graph]) -> None: ...
def empty_stats(device: str) -> dict[str, Any]: ...
def make_fast_path(
    torch: ModuleType, consumers: dict[Any, int | None], observe: Callable[[Any, Any, Any], None]
) -> tuple[Callable[..., Any], Callable[..., Any]]: ...

class Model:
    @overload
    def __init__(self) -> None: ...
    @overload
    def __init__(self, path: bytes) -> None: ...
    def add_tensor(
        self,
        name: str,
        weight: str,
        dtype: str,
        shape: Sequence[int],
        size: int,
        path: bytes,
        offset: int,
        flags: int,
    ) -> tuple[int, int]: ...
    def tensors(self) -> list[tuple[str, str, tuple[int, ...], int, str, str, int]]: ...
    @property
    def size(self) -> int: ...

class Pager:
    def __init__(
        self, device: str, budget: int, pinning_budget: int, memory_path: str, host_budget: int
    ) -> None: ...
    def set_budget(self, budget: int) -> None: ...
    def set_default(self) -> None: ...
    def set_headroom(self, headroom: int) -> None: ...
    def stats(self) -> dict[str, Any]: ...
    @property
    def device(self) -> str: ...
    @property
    def memory_path(self) -> str: ...

class Vbar:
    def __init__(
        self, pager: Pager, model: Model, current_stream: Callable[[], int] | None
    ) -> None: ...
    def set_priority(self, priority: int) -> None: ...
    def set_rows(self, weight: int, rows: int) -> None: ...
    def revert(self) -> None: ...
    def stats(self) -> dict[str, Any]: ...

class Graph:
    def __init__(self, vbar: Vbar) -> None: ...
    def end_capture(self) -> None: ...

class Operand:
    def __init__(
        self,
        vbar: Vbar,
        tensor: int,
        weight: int,
        layout: object,
        extent: tuple[int, int],
        routed: bool,
    ) -> None: ...
    def count_use(self) -> bool: ...
