"""The race's results as tables, in race.md."""

from collections.abc import Iterable
from pathlib import Path

from bench.harness.units import GIB
from bench.race.results import CASES, PACKED, RAW, TOKENS, TOLERANCE, Lap, Note, Results, case_name
from bench.race.targets import LEADS, TIE, best_peer

UNUSED_BELOW = 0.97
TERMS = [
    "The memory allowed is that share of the model's bytes, and the plain model's activations. "
    f"Peers place whole tensors or layers, and may take {TOLERANCE - 1:.0%} more.",
    "Peers keep the embedding table on the host and send only its rows, as libpager does.",
    "libpager's time is always to the first logits: it builds the model while it loads.",
]


def markdown(header: list[str], rows: Iterable[list[str]]) -> str:
    lines = ["| " + " | ".join(row) + " |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def lap_cell(lap: Lap | None) -> str:
    if lap is None:
        return "failed"
    cell = f"{lap.seconds * 1e3:.1f} ms in {lap.peak_bytes / GIB:.2f} GiB"
    if lap.share > TOLERANCE:
        cell += f" ({lap.share - 1:.0%} over)"
    elif lap.share < UNUSED_BELOW:
        cell += f" ({1 - lap.share:.0%} unused)"
    return cell if lap.equal_bits else f"{cell}, **different bits**"


def speed_cell(name: str, case: str, heat: dict[str, float]) -> str:
    peer = best_peer(heat)
    if name not in heat or peer is None:
        return ""
    speed = heat[peer] / heat[name]
    target = LEADS.get(case, TIE) if name == PACKED else TIE
    return f"{speed:.3f}" if speed >= target else f"**{speed:.3f}**"


def step_tables(results: Results) -> list[str]:
    plain = results.plain
    assert plain is not None
    cases = [results.laps(*case) for case in CASES]
    names = list(dict.fromkeys(name for laps in cases for name in laps))
    header = [case_name(*case) for case in CASES]
    steps = [
        ["memory allowed", *(f"{plain.allowed_bytes(*case) / GIB:.2f} GiB" for case in CASES)],
        ["the plain model", *(f"{plain.seconds[TOKENS.index(n)] * 1e3:.1f} ms" for _, n in CASES)],
    ]
    settings = []
    for name in names:
        own = [laps[name] for laps in cases if name in laps]
        steps.append([f"{name} {own[0].version}", *(lap_cell(laps.get(name)) for laps in cases)])
        shared = own[0].settings.partition("; ")[0]
        placed = [laps[name].settings.partition("; ")[2] if name in laps else "" for laps in cases]
        settings.append([name, shared, *placed])
    return [
        markdown(["step and peak", *header], steps),
        markdown(["", "settings", *header], settings),
    ]


def write_table(results: Results, folder: Path) -> str:
    assert results.plain is not None
    heats = results.heats()
    speeds = [
        [name, *(speed_cell(name, *heat) for heat in heats.items())] for name in (PACKED, RAW)
    ]
    speeds.append(["the best peer", *(best_peer(heat) or "" for heat in heats.values())])
    loads = [
        [
            f"{load.name} {load.version}",
            f"{load.seconds:.2f} s",
            f"{load.to_output:.2f} s" + ("" if load.equal_bits else ", **different bits**"),
            load.settings,
        ]
        for load in results.loads().values()
    ]
    remarks = [*TERMS, " ".join(one.text for one in results.records if isinstance(one, Note))]
    remarks += [f"**{one.name} failed:** `{one.error}`" for one in results.failures]
    parts = [
        f"{results.plain.machine}. Logits have the plain model's bits unless marked.",
        markdown(["speed / best peer's", *heats], speeds),
        *step_tables(results),
        markdown(["fastest run", "tensors", "first logits", "settings"], loads),
        "\n".join(f"- {remark}" for remark in remarks),
    ]
    text = "\n\n".join(parts) + "\n"
    (folder / "race.md").write_text(text)
    return text
