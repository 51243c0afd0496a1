"""Runs llama.cpp's own programs, with the plug-in or without."""

import os
import subprocess
from typing import NamedTuple

import gguf
from bench.llama_cpp.server import Totals, serve

PROMPT = "The quick brown fox jumps over the lazy dog, and then does it again."

_stock_logits = {}  # Many tests compare with the same run.


class Run(NamedTuple):
    logits: bytes
    log: str

    @property
    def report(self):
        return Totals.read(self.log)


class Llama:
    """On the CPU, on a simulated GPU, or on a card."""

    def __init__(self, programs, build, folder, where):
        self.programs, self.folder, self.where = programs, folder, where
        self.on_gpu = where != "cpu"
        plugin = build / "integrations/ggml/libggml-pager.so"
        self.environment = os.environ | {
            "GGML_BACKEND_PATH": str(plugin),
            "LD_PRELOAD": str(build / "tests/ggml/libfinish-log.so"),
            "PAGER_SOCKET": "none",
        }
        if where == "simulated":
            self.environment |= {
                "GGML_BACKEND_PATH": str(build / "tests/ggml/libsimulated-cuda.so"),
                "PAGER_TEST_PLUGIN": str(plugin),
                "PAGER_SIM_GRANULARITY": "4k",
            }

    def command(self, program, arguments):
        return [self.programs / f"llama-{program}", *map(str, arguments)]

    def run(self, program, *arguments, **variables):
        return subprocess.run(
            self.command(program, arguments),
            env=self.environment | variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=300,
        )

    def logits(self, model, *arguments, device="PAGER0", prompt=PROMPT, **variables):
        output = self.folder / "logits.gguf"
        usual = ["-m", model, "-dev", device, "-p", prompt, "-o", output, "-t", 1, "-c", 1024, "-v"]
        result = self.run("results", *usual, *arguments, **variables)
        assert result.returncode == 0, result.stderr[-3000:]
        [logits] = (one.data for one in gguf.GGUFReader(output).tensors if one.name == "logits")
        assert logits.std() > 0.01  # Nor are they NaN.
        return Run(logits.tobytes(), result.stderr)

    def stock_logits(self, model, *arguments, **options):
        """The CPU's other layouts and its BLAS, which takes batches from 32 up, round otherwise."""
        key = (self.where, model, arguments, *options.items())
        if key not in _stock_logits:
            device = "CUDA0" if self.on_gpu else "none"
            run = self.logits(model, "--no-repack", *arguments, device=device, **options)
            assert "PAGER0 paged" not in run.log
            _stock_logits[key] = run.logits
        return _stock_logits[key]

    def serve(self, model, *arguments, device="PAGER0", **variables):
        arguments = ["-m", model, "-dev", device, "-t", 1, *arguments]
        return serve(self.programs, arguments, self.environment | variables, self.folder / "log")
