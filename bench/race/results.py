"""What the race measures, and its JSON file."""

import json
import statistics
import traceback
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path

PACKED, RAW = "libpager", "libpager, packing off"
PERCENTS = (50, 25)
TOKENS = (1, 4096)
CASES = [(percent, tokens) for tokens in TOKENS for percent in PERCENTS]
# Peers place whole tensors or layers, so they may round the memory allowed up by this much.
TOLERANCE = 1.01


@dataclass
class Plain:
    """The model wholly on the device. The lists follow TOKENS."""

    machine: str
    model_bytes: int
    seconds: list[float]
    activation_bytes: list[int]

    def budget(self, percent: int) -> int:
        return self.model_bytes * percent // 100

    def allowed_bytes(self, percent: int, tokens: int) -> int:
        return self.budget(percent) + self.activation_bytes[TOKENS.index(tokens)]


@dataclass
class Entry:
    name: str
    version: str
    settings: str


@dataclass
class Lap(Entry):
    """Steady steps in one case."""

    percent: int
    tokens: int
    times: list[float]
    peak_bytes: int
    allowed_bytes: int
    equal_bits: bool

    @property
    def seconds(self) -> float:
        return statistics.median(self.times)

    @property
    def share(self) -> float:
        return self.peak_bytes / self.allowed_bytes


@dataclass
class Load(Entry):
    """From files in the page cache to weights on the device, and on to the first logits."""

    seconds: float
    to_output: float
    equal_bits: bool


@dataclass
class Note:
    text: str


@dataclass
class Failure:
    name: str
    error: str


Record = Plain | Lap | Load | Note | Failure


def guarded(name: str, records: Iterator[Record]) -> Iterator[Record]:
    try:
        yield from records
    except Exception as error:
        traceback.print_exc()
        yield Failure(name, f"{type(error).__name__}: {error}".splitlines()[0])


def case_name(percent: int, tokens: int) -> str:
    return f"{percent}%, {tokens} token{'s' * (tokens > 1)}"


def describe(record: Record) -> str:
    if not isinstance(record, Lap | Load):
        return str(record)
    if isinstance(record, Load):
        what = f"{record.to_output * 1e3:.1f} ms to the first logits, loading"
    else:
        what = f"{case_name(record.percent, record.tokens)}, {record.share:.1%} of the memory"
    bits = "equal bits" if record.equal_bits else "DIFFERENT BITS"
    return (
        f"{record.name} {record.version}, {what}: {record.seconds * 1e3:.1f} ms, {bits}; "
        f"{record.settings}"
    )


@dataclass
class Results:
    records: list[Record] = field(default_factory=list)

    def add(self, record: Record) -> None:
        print(describe(record), flush=True)
        self.records.append(record)

    def save(self, file: Path) -> None:
        records = [{"kind": type(one).__name__, **asdict(one)} for one in self.records]
        file.write_text(json.dumps(records, indent=1) + "\n")

    @property
    def plain(self) -> Plain | None:
        return next((one for one in self.records if isinstance(one, Plain)), None)

    @property
    def failures(self) -> list[Failure]:
        return [one for one in self.records if isinstance(one, Failure)]

    def laps(self, percent: int, tokens: int) -> dict[str, Lap]:
        laps = [one for one in self.records if isinstance(one, Lap)]
        return {lap.name: lap for lap in laps if (lap.percent, lap.tokens) == (percent, tokens)}

    def loads(self) -> dict[str, Load]:
        """Each contestant's fastest."""
        loads = [one for one in self.records if isinstance(one, Load)]
        return {
            name: min((one for one in loads if one.name == name), key=lambda one: one.to_output)
            for name in dict.fromkeys(one.name for one in loads)
        }

    def heats(self) -> dict[str, dict[str, float]]:
        """For each case, and for loading, each contestant's seconds."""
        heats = {
            case_name(*case): {name: lap.seconds for name, lap in self.laps(*case).items()}
            for case in CASES
        }
        loads = self.loads().items()
        return heats | {
            "files to first logits": {name: load.to_output for name, load in loads},
            "the same, against tensors alone": {name: load.seconds for name, load in loads},
        }
