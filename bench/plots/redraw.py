"""Takes saved results into the file of measurements, and draws the pictures from that."""

from collections.abc import Sequence
from pathlib import Path

from bench.plots import measurements, pictures
from bench.plots.measurements import Measurements
from bench.runner.results import Result


def _newest(results: Sequence[Result], benchmark: str) -> Measurements | None:
    """Its parts may have run apart, but only those of one commit and one GPU go together."""
    runs = [one for one in results if one.benchmark == benchmark]
    runs = [one for one in runs if one.has_measured and one.seconds]
    if not runs:
        return None
    commit, gpu = runs[-1].commit, runs[-1].machine["gpu"]
    newest = Measurements(commit, gpu.removeprefix("NVIDIA "), {})
    for run in runs:
        if (run.commit, run.machine["gpu"]) == (commit, gpu):
            for case, times in run.seconds.items():
                newest.seconds.setdefault(case, {}).update(times)
    return newest


def redraw(results: Sequence[Result], docs: Path, file: Path = measurements.FILE) -> None:
    """`results` has the oldest first. If they lack a case of some picture, nothing is written."""
    measured = {
        name: _newest(results, name) or old for name, old in measurements.read(file).items()
    }
    drawn = pictures.draw_all(measured)
    measurements.write(measured, file)
    for name, one in measured.items():
        print(f"{name}: the times of {one.commit}, on {one.gpu}")
    for name, text in drawn.items():
        (docs / name).write_text(text)
        print(f"drew {docs / name}")
