"""Times `pagerctl plan` on a mixture of 18,867 tensors, and on two with ten times as many.

The shape is Qwen3-30B-A3B's, in sparse files.
"""

import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from bench.harness.arguments import PAGERCTL, parser_of
from bench.harness.report import Report
from bench.planner.headers import header_of

HIDDEN = 2048
VOCABULARY = 151936
EXPERT_ROWS = 128 * 768  # Of all the experts of a layer.
SHAPES = {"as it is": (48, 128), "10x the layers": (480, 128), "cut 10x finer": (48, 1280)}


def tensors(layers: int, experts: int) -> Iterator[tuple[str, list[int]]]:
    yield "model.embed_tokens", [VOCABULARY, HIDDEN]
    for layer in range(layers):
        block = f"model.layers.{layer}"
        for norm in ["input_layernorm", "post_attention_layernorm"]:
            yield f"{block}.{norm}", [HIDDEN]
        for name, rows in [("q", 4096), ("k", 512), ("v", 512), ("o", 4096)]:
            yield f"{block}.self_attn.{name}_proj", [rows, HIDDEN]
        for name in "qk":
            yield f"{block}.self_attn.{name}_norm", [128]
        yield f"{block}.mlp.gate", [experts, HIDDEN]
        for expert in range(experts):
            for name in ["gate", "up", "down"]:
                yield f"{block}.mlp.experts.{expert}.{name}_proj", [EXPERT_ROWS // experts, HIDDEN]
    yield "model.norm", [HIDDEN]
    yield "lm_head", [VOCABULARY, HIDDEN]


def write_sparse(path: Path, layers: int, experts: int) -> int:
    """Returns the number of tensors."""
    entries = [
        (f"{name}.weight", "BF16", shape, 2 * math.prod(shape))
        for name, shape in tensors(layers, experts)
    ]
    header, data_bytes = header_of(entries)
    with path.open("wb") as file:
        file.write(header)
        file.truncate(len(header) + data_bytes)
    return len(entries)


def measure(command: list[str]) -> tuple[float, float, float]:
    """Its wall time, its CPU time, and its peak memory in MiB."""
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        sys.exit(f"{' '.join(command)} failed")
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main() -> int:
    parser = parser_of(__doc__)
    parser.add_argument("--runs", type=int, default=5, help="of each shape")
    arguments = parser.parse_args()
    pagerctl = str(arguments.build / PAGERCTL)

    print("| shape | tensors | time | CPU time | memory | time ratio | memory ratio |")
    print("|---|---|---|---|---|---|---|")
    results = []
    # A child's peak memory starts from its parent's, so the headers are built in another process.
    with tempfile.TemporaryDirectory() as scratch, ProcessPoolExecutor(1) as writer:
        for name, (layers, experts) in SHAPES.items():
            model = Path(scratch, "model.safetensors")
            count = writer.submit(write_sparse, model, layers, experts).result()
            command = [pagerctl, "plan", str(model), "--json", "--device=cuda"]
            command += ["--budget=50%", "--ram=1TiB", f"--compute={layers * 10}ms"]
            runs = [measure(command) for _ in range(arguments.runs)]
            seconds, cpu, memory = map(statistics.median, zip(*runs, strict=True))
            results.append((seconds, memory))
            print(
                f"| {name} | {count:,} | {seconds:.3f} s | {cpu:.3f} s | {memory:.0f} MiB "
                f"| {seconds / results[0][0]:.1f} | {memory / results[0][1]:.1f} |",
                flush=True,
            )
    report = Report()
    report("seconds for the shape as it is", results[0][0], "at most", 0.2)
    for name, column in zip(("time", "memory"), zip(*results, strict=True), strict=True):
        report(f"{name} for ten times the tensors / that", max(column) / column[0], "at most", 12)
    return report.close()


if __name__ == "__main__":
    sys.exit(main())
