"""Runs models with no setting at all, on a card of which only a small one's worth is free.

PYTORCH_CUDA_ALLOC_CONF chooses PyTorch's allocator.
"""

import statistics
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM

import libpager.torch
from bench.harness import machine
from bench.harness.arguments import parse_arguments
from bench.harness.machine import timed
from bench.harness.report import Report
from bench.harness.units import GIB
from bench.models import networks
from bench.models.subjects import in_nf4

STEPS_TO_WATCH = 16


def tokens(count: int) -> torch.Tensor:
    return torch.arange(count, device="cuda")[None]


class Benchmark:
    def __init__(self, folder: Path) -> None:
        self.folder, self.report = folder, Report()

    def llama_folder(self) -> Path:
        return networks.write_llama(self.folder / "first")

    def allocations(self) -> None:
        def loss(model: Any) -> torch.Tensor:
            result: torch.Tensor = model(tokens(4096), labels=tokens(4096)).loss[None]
            return result

        def long_prompt(model: Any) -> torch.Tensor:
            logits: torch.Tensor = model(tokens(32768), logits_to_keep=1).logits
            return logits

        plain = AutoModelForCausalLM.from_pretrained(self.llama_folder(), device_map="cuda")
        expected = {work: work(plain) for work in (loss, long_prompt)}
        del plain
        with machine.leaving_free(11 * GIB):
            model = libpager.torch.from_pretrained(AutoModelForCausalLM, self.llama_folder())
            usual = statistics.median(self.decode(model)[STEPS_TO_WATCH // 2 :])
            torch.empty(3 * GIB, dtype=torch.uint8, device="cuda")
            self.recover("a 3 GiB tensor", model, usual)
            for work, result in expected.items():
                self.report.require_equal_bits(
                    machine.same_bits(work(model), result), work.__name__
                )
                self.recover(f"the {work.__name__.replace('_', ' ')}", model, usual)

    def decode(self, model: Any) -> list[float]:
        return [timed(lambda: model(tokens(1), use_cache=False)) for _ in range(STEPS_TO_WATCH)]

    def recover(self, cause: str, model: Any, usual: float) -> None:
        ratios = [seconds / usual for seconds in self.decode(model)]
        slow = next((at for at, ratio in enumerate(ratios) if ratio <= 1.05), len(ratios))
        detail = f"of {usual * 1e3:.0f} ms: " + " ".join(f"{ratio:.2f}" for ratio in ratios)
        self.report(f"slow steps after {cause}", slow, "at most", 6, detail)

    def compare(self, name: str, free: int, load: Callable[[bool], Any], run: Any) -> None:
        """`load` is told whether to page."""
        plain = load(False)
        expected = run(plain)
        plain_seconds = timed(lambda plain=plain: run(plain))  # type: ignore[misc]
        del plain
        with machine.leaving_free(free):
            paged, outputs = load(True), []
            seconds = [timed(lambda: outputs.append(run(paged))) for _ in range(3)]
            stats = libpager.torch.stats(paged)
        is_equal = all(machine.same_bits(output, expected) for output in outputs)
        self.report.require_equal_bits(is_equal and bool(expected.float().std() > 0), name)
        detail = (
            f"{seconds[-1]:.2f} s in {free // GIB} GiB, against {plain_seconds:.2f} when all fits"
        )
        uploads = stats["uploaded_bytes"] / stats["model_bytes"]
        self.report(f"{name}: uploads / its size", uploads, "at least", 1, detail)

    def sdxl(self) -> None:
        from diffusers import StableDiffusionXLPipeline

        folder = self.folder / "sdxl"
        if not folder.exists():
            networks.sdxl().save_pretrained(folder)
        options: dict[str, Any] = dict.fromkeys(("text_encoder", "tokenizer", "tokenizer_2"))
        options["dtype"] = torch.float16

        def load(paged: bool) -> Any:
            if paged:
                return libpager.torch.from_pretrained(StableDiffusionXLPipeline, folder, **options)
            return StableDiffusionXLPipeline.from_pretrained(folder, **options).to("cuda")

        def draw(pipeline: Any) -> Any:
            pipeline.set_progress_bar_config(disable=True)
            torch.manual_seed(0)
            text = pipeline.text_encoder_2(tokens(77))
            words = text.last_hidden_state.repeat(1, 1, 2)[..., :2048]
            prompt = {"prompt_embeds": words, "pooled_prompt_embeds": text.text_embeds}
            size = {"height": 768, "width": 768}
            return pipeline(**prompt, **size, num_inference_steps=8, output_type="pt").images

        self.compare("SDXL in float16", 6 * GIB, load, draw)

    def nf4(self) -> None:
        folder = self.folder / "nf4"
        if not folder.exists():
            networks.save_unless_there(in_nf4(self.llama_folder()), folder)

        def load(paged: bool) -> Any:
            if paged:
                return libpager.torch.from_pretrained(AutoModelForCausalLM, folder)
            return AutoModelForCausalLM.from_pretrained(folder)

        def generate(model: Any) -> torch.Tensor:
            options = {"output_logits": True, "return_dict_in_generate": True, "do_sample": False}
            return torch.stack(model.generate(tokens(64), max_new_tokens=16, **options).logits)

        self.compare("Llama in NF4", 4 * GIB, load, generate)


def main() -> int:
    arguments = parse_arguments(__doc__)
    with torch.no_grad():
        benchmark = Benchmark(arguments.folder)
        for part in arguments.only:
            getattr(benchmark, part)()
    return benchmark.report.close()


if __name__ == "__main__":
    sys.exit(main())
