"""The times that the pictures show, and their file."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path

FILE = Path(__file__).with_name("measurements.json")


@dataclass
class Measurements:
    """Of one benchmark."""

    commit: str
    gpu: str
    seconds: dict[str, dict[str, float]]
    """By case, and then by contestant."""


def read(file: Path = FILE) -> dict[str, Measurements]:
    return {name: Measurements(**one) for name, one in json.loads(file.read_text()).items()}


def write(measured: Mapping[str, Measurements], file: Path = FILE) -> None:
    file.write_text(json.dumps({n: asdict(one) for n, one in measured.items()}, indent=2) + "\n")
