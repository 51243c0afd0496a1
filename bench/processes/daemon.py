"""Measures programs that take turns, and share a model, under pagerd.

Both have the shape of Llama-3.1-8B. Nothing else may use the GPU.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from bench.harness import machine
from bench.harness.arguments import PAGERCTL, PAGERD, parse_arguments
from bench.harness.machine import used_bytes
from bench.harness.report import Report
from bench.harness.units import MIB
from bench.models import networks
from bench.processes.scripts import Script, milliseconds, paired

POOL = "20GiB"
PAUSE_SECONDS = 1.3  # Between turns. After a second a program counts as idle.
STEPS = {"decode": 4, "prefill": 3}  # In a turn. The first of decoding has 32 tokens.
TURNS = 3


def proportional_bytes(script: Script) -> int:
    """Of RAM, with each mapped page of a file divided among those who map it."""
    return (
        int(Path(f"/proc/{script.pid}/smaps_rollup").read_text().split("\nPss:")[1].split()[0])
        << 10
    )


class Benchmark:
    def __init__(self, folder: Path, build: Path) -> None:
        self.pagerctl = str(build / PAGERCTL)
        self.folders = [folder / "first", folder / "second"]
        self.linked = [Script(module="paged_llama_script") for _ in self.folders]
        self.shimmed = Script(self.pagerctl, "exec", "--quiet", "--budget", POOL, "--")
        plain = Script()
        self.unpaged = []
        for seed, saved in enumerate(self.folders, 1):
            model = networks.llama(seed)
            networks.save_unless_there(model, saved)
            self.bytes = networks.size_of(model)
            self.table_bytes = model.get_input_embeddings().weight.nbytes
            del model
            machine.release_memory()
            plain.ask(f"load {saved}")
            runs = {
                kind: [plain.run(kind, count) for _ in range(2)] for kind, count in STEPS.items()
            }
            self.unpaged.append({kind: (run[2][0], run[1]) for kind, (_, run) in runs.items()})
            plain.ask("drop")
        plain.close()
        self.link = machine.Link(min(self.folders[1].glob("*.safetensors")))
        self.report = Report()

    def status(self, script: Script) -> dict[str, Any]:
        answer = subprocess.check_output([self.pagerctl, "status", "--json"])
        clients: list[dict[str, Any]] = json.loads(answer)["clients"]
        return next(one for one in clients if one["pid"] in self.family(script))

    @staticmethod
    def family(script: Script) -> list[int]:
        children = Path(f"/proc/{script.pid}/task/{script.pid}/children")
        return [script.pid, *map(int, children.read_text().split() if children.exists() else [])]

    @staticmethod
    def load(script: Script, folder: Path, budget: str = "110%", alone: bool = False) -> None:
        script.ask(f"load {'none' if alone else os.environ['PAGER_SOCKET']} {budget} {folder}")

    def steps(self, script: Script, model: int, kind: str) -> Any:
        answer = script.ask(f"{kind} {STEPS[kind]}")
        self.report.require_equal_bits(
            answer["digest"] == self.unpaged[model][kind][1], f"in {kind}"
        )
        return answer

    def take_turns(self, scripts: list[Script], kind: str) -> list[tuple[float, str]]:
        """For each, its median first step over the floor, and every turn in words."""
        ratios: list[list[float]] = [[] for _ in scripts]
        details = ["" for _ in scripts]
        for turn in range(1 + TURNS):
            for model, script in enumerate(scripts):
                time.sleep(PAUSE_SECONDS)
                rate = self.link.rate()
                if script is self.shimmed:
                    missing = self.status(script)["spilled_bytes"] - self.table_bytes
                else:
                    missing = self.bytes - self.table_bytes - script.ask("describe")["loaded_bytes"]
                answer = self.steps(script, model, kind)
                floor = max(self.unpaged[model][kind][0], missing / rate)
                if turn > 0:
                    ratios[model].append(answer["seconds"][0] / floor)
                    details[model] += (
                        f"floor {floor * 1e3:.0f} ms, steps {milliseconds(answer['seconds'])}, "
                        f"with prefetch {milliseconds(answer['with_prefetch'][:1])}; "
                    )
        return list(zip(map(statistics.median, ratios), details, strict=True))

    def turns(self) -> None:
        for script, folder in zip(self.linked, self.folders, strict=True):
            self.load(script, folder)
        for kind in STEPS:
            for ratio, detail in self.take_turns(self.linked, kind):
                self.report(
                    f"first step after a turn / floor, {kind}", ratio, "at most", 1.25, detail
                )

    def unmodified(self) -> None:
        self.load(self.linked[0], self.folders[0])
        self.shimmed.ask(f"load {self.folders[1]}")
        for kind in STEPS:
            results = self.take_turns([self.linked[0], self.shimmed], kind)
            for name, (ratio, detail) in zip(("linked", "unmodified"), results, strict=True):
                print(f"first step / floor, {kind}, {name}: {ratio:.2f}; {detail}", flush=True)

    def sharing(self) -> None:
        def use(script: Script) -> float:
            start = time.perf_counter()
            self.load(script, self.folders[0])
            self.steps(script, 0, "decode")  # The second's waits for its comparisons.
            opened = time.perf_counter() - start
            self.steps(script, 0, "decode")
            script.ask("tidy")
            return opened

        for script in self.linked:  # So that their kernels are loaded.
            use(script)
            script.ask("drop")
        device, ram = used_bytes(), sum(map(proportional_bytes, self.linked))
        opened = [use(script) for script in self.linked]
        device, ram = used_bytes() - device, sum(map(proportional_bytes, self.linked)) - ram
        detail = f"to load and take a turn: the first {opened[0]:.2f} s, the second {opened[1]:.2f}"
        self.report("device memory of two / one copy", device / self.bytes, "at most", 1.05, detail)
        self.report("RAM of two / one copy", ram / self.bytes, "at most", 1.05)
        uploaded = self.linked[1].ask("describe")["uploaded_bytes"]
        self.report("MiB that the second uploads", uploaded / MIB, "at most", 0)

    def steady(self) -> None:
        """Two processes differ by themselves, so each is the client in half of the pairs.

        Long steps alternate singly, since the GPU's power limit moves them by 5% within a second.
        """
        cases = [("50%", "decode", 3, 4), ("110%", "prefill", 30, 1), ("110%", "decode", 30, 4)]
        for budget, kind, pairs, steps in cases:
            halves = []
            for client, alone in self.linked, self.linked[::-1]:
                for script in self.linked:
                    script.ask("drop")
                    self.load(script, self.folders[0], budget, script is alone)
                    script.run(kind, 4)
                ratio, detail, equal = paired(client, alone, kind, pairs, steps)
                halves.append((ratio, f"{ratio:.3f}, {detail}"))
                self.report.require_equal_bits(equal, f"in {kind}")
            ratios, details = zip(*halves, strict=True)
            name = f"step / without the daemon, {budget}, {kind}"
            self.report(
                name, statistics.geometric_mean(ratios), "at most", 1.01, "; ".join(details)
            )

    def run(self, parts: list[str]) -> int:
        for part in parts:
            getattr(self, part)()
            for script in self.linked:
                script.ask("drop")
        for script in *self.linked, self.shimmed:
            script.close()
        return self.report.close()


def main() -> int:
    os.environ["PAGER_PACKING"] = "off"  # The targets are for raw pages.
    arguments = parse_arguments(__doc__)
    with tempfile.TemporaryDirectory() as folder:
        os.environ |= {"PAGER_SOCKET": f"{folder}/socket", "XDG_CONFIG_HOME": folder}
        daemon = subprocess.Popen([arguments.build / PAGERD, "--budget", POOL])
        try:
            return Benchmark(arguments.folder, arguments.build).run(arguments.only)
        finally:
            daemon.terminate()


if __name__ == "__main__":
    sys.exit(main())
