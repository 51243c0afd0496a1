"""What this machine has, and what it lacks for a benchmark."""

import functools
import importlib.metadata
import importlib.util
import os
import platform
import subprocess
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from bench.runner.catalog import Benchmark

_ASK_FOR_GPU = """
import torch
gpu = torch.cuda.get_device_properties(0)
print(gpu.total_memory, gpu.name)
"""


class Gpu(NamedTuple):
    name: str
    gb: float


@functools.cache
def gpu() -> Gpu | None:
    """Another process asks, since a context would take memory from the benchmarks."""
    done = subprocess.run([sys.executable, "-c", _ASK_FOR_GPU], capture_output=True, text=True)
    if done.returncode != 0:
        return None
    size, name = done.stdout.splitlines()[-1].split(maxsplit=1)
    return Gpu(name, int(size) / 1e9)


def ram_gb() -> float:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 1e9


def version_of(package: str) -> str | None:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        # A mere folder has no origin, and the checkout has one named libpager.
        spec = importlib.util.find_spec(package.replace("-", "_"))
        return "unknown" if spec and spec.origin else None


def missing_packages(packages: Iterable[str]) -> list[str]:
    missing = [package for package in packages if version_of(package) is None]
    return [f"not installed: {', '.join(missing)} (see bench/requirements.txt)"] if missing else []


def lacks(benchmark: Benchmark, build: Path, inputs: Mapping[str, object]) -> list[str]:
    """Each reason why it cannot run."""
    reasons = []
    if benchmark.gpu_gb is not None:
        if (found := gpu()) is None:
            reasons.append("PyTorch finds no GPU")
        elif found.gb < benchmark.gpu_gb:
            reasons.append(f"the GPU has {found.gb:.0f} GB, not {benchmark.gpu_gb}")
    if ram_gb() < benchmark.ram_gb:
        reasons.append(f"RAM is {ram_gb():.0f} GB, not {benchmark.ram_gb}")
    reasons += missing_packages(benchmark.packages)
    reasons += [
        f"{program} is not built: run `tools/test`, and `ninja -C {build} benchmarks`"
        for program in benchmark.programs
        if not (build / program).exists()
    ]
    return reasons + [
        f"no {option} was given" for option in benchmark.inputs if option not in inputs
    ]


def in_words(benchmark: Benchmark) -> str:
    """All that it needs."""
    if benchmark.gpu_gb is None:
        words = ["a GPU if there is one" if benchmark.prefers_gpu else "no GPU"]
    else:
        words = [f"a GPU of {benchmark.gpu_gb} GB" if benchmark.gpu_gb else "a GPU"]
    sizes = {"RAM": benchmark.ram_gb, "disk": benchmark.disk_gb}
    words += [f"{gb} GB of {what}" for what, gb in sizes.items() if gb]
    words += [*benchmark.inputs, *(Path(program).name for program in benchmark.programs)]
    return ", ".join([*words, *benchmark.packages])


def machine(benchmark: Benchmark) -> dict[str, object]:
    """For its result."""
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    cpus = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    found = gpu() if benchmark.uses_gpu else None
    packages = [*benchmark.packages, *(one for part in benchmark.parts.values() for one in part)]
    return {
        "gpu": found.name if found else None,
        "cpu": next(cpus, platform.machine()),
        "cores": len(os.sched_getaffinity(0)),
        "ram_gb": round(ram_gb()),
        "system": platform.platform(),
        "python": platform.python_version(),
        "packages": {package: version_of(package) for package in packages},
    }
