"""Holds the race's results against libpager's targets."""

from bench.harness.report import Report
from bench.race.results import CASES, PACKED, RAW, TOLERANCE, Lap, Load, Results, case_name

LEADS = {case_name(50, 1): 2.3, case_name(25, 1): 1.4}
TIE = 0.99


def best_peer(heat: dict[str, float]) -> str | None:
    """One that took more memory than it was allowed counts too."""
    peers = [name for name in heat if name not in (PACKED, RAW)]
    return min(peers, key=heat.__getitem__, default=None)


def judge(results: Results) -> int:
    """The exit status."""
    report = Report()
    for case, heat in results.heats().items():
        for name, seconds in heat.items():
            report.time(case, name, seconds)
        if PACKED in heat and (peer := best_peer(heat)):
            detail = f"{heat[PACKED] * 1e3:.1f} ms against {heat[peer] * 1e3:.1f} for {peer}"
            speed = heat[peer] / heat[PACKED]
            report(f"speed / best peer's, {case}", speed, "at least", LEADS.get(case, TIE), detail)
    for percent, tokens in CASES:
        laps, case = results.laps(percent, tokens), case_name(percent, tokens)
        heat = results.heats()[case]
        if RAW in heat and (peer := best_peer(heat)):
            report(f"raw speed / best peer's, {case}", heat[peer] / heat[RAW], "at least", 1)
        if PACKED in laps and RAW in laps:
            ratio = laps[PACKED].seconds / laps[RAW].seconds
            report(f"packed step / raw step, {case}", ratio, "at most", 1.02)
        if shares := [laps[name].share for name in (PACKED, RAW) if name in laps]:
            report(f"libpager's peak / allowed, {case}", max(shares), "at most", TOLERANCE)
    for record in results.records:
        if isinstance(record, Lap | Load):
            report.require_equal_bits(record.equal_bits, f"from {record.name}")
    report("contestants that failed", len(results.failures), "at most", 0)
    return report.close()
