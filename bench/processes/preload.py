"""Measures an unmodified transformers script under `pagerctl exec`, beside itself without.

Nothing else may use the GPU.
"""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from bench.harness import machine
from bench.harness.arguments import PAGERCTL, parse_arguments
from bench.harness.machine import used_bytes
from bench.harness.report import Report
from bench.harness.units import MIB
from bench.models import networks
from bench.processes.scripts import STEPS, Script, milliseconds, paired

BUDGET = 10 << 30
ROOMY_BUDGET = 24 << 30
# When all fits: pairs of runs, and steps in each. Python limits decoding, and its pace wanders by
# 10% within seconds, so those runs are many and short.
PAIRS = {"decode": (60, 8), "prefill": (5, 9)}


@contextmanager
def sampling() -> Iterator[list[int]]:
    """The device's used memory by the driver's count, every millisecond."""
    samples: list[int] = []
    done = threading.Event()

    def sample() -> None:
        while not done.wait(1e-3):
            samples.append(used_bytes())

    thread = threading.Thread(target=sample)
    thread.start()
    try:
        yield samples
    finally:
        done.set()
        thread.join()


def main() -> int:
    arguments = parse_arguments(__doc__)
    folder = arguments.folder / "first"
    plain = Script()
    roomy, paged = (
        Script(str(arguments.build / PAGERCTL), "exec", "--budget", str(size), "--")
        for size in (ROOMY_BUDGET, BUDGET)
    )

    model = networks.llama(seed=1)
    networks.save_unless_there(model, folder)
    bytes_read = networks.size_of(model) - model.get_input_embeddings().weight.nbytes
    del model
    machine.release_memory()
    link = machine.Link(min(folder.glob("*.safetensors")))
    report = Report()

    plain.ask(f"load {folder}")
    plain.run("decode")  # Attention may compile a kernel for each length.
    unpaged = {kind: plain.run(kind) for kind in STEPS}
    link.rate()
    paged.ask("context")
    bare = used_bytes()
    with sampling() as samples:
        paged.ask(f"load {folder}")
        print("first decoding steps, ms:", milliseconds(paged.run("decode")[2]), flush=True)
        for name, kind, limit in (
            ("decoding step", "decode", 1.25),
            ("4096-token step", "prefill", 3),
            ("decoding after that", "decode", 1.25),
        ):
            rate = link.rate()
            seconds, digest, steps = paged.run(kind)
            rate = (rate + link.rate()) / 2
            floor = max(unpaged[kind][0], (bytes_read - BUDGET) / rate)
            detail = f"floor {floor * 1e3:.0f} ms, {rate / 1e9:.1f} GB/s; ms: {milliseconds(steps)}"
            report(f"{name} / floor", seconds / floor, "at most", limit, detail)
            report.require_equal_bits(digest == unpaged[kind][1], f"in the {name}")
    peak = max(samples) - bare
    report("device memory / budget", peak / BUDGET, "at most", 1, f"{peak / MIB:.0f} MiB")
    paged.close()

    roomy.ask(f"load {folder}")
    roomy.run("decode")
    for kind, (count, steps_each) in PAIRS.items():
        ratio, detail, equal = paired(roomy, plain, kind, count, steps_each)
        report(f"{kind} / without, when all fits", ratio, "at most", 1.02, detail)
        report.require_equal_bits(equal, f"in {kind}")
    roomy.close()
    plain.close()
    return report.close()


if __name__ == "__main__":
    sys.exit(main())
