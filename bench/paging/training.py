"""Measures a LoRA training step of a paged Llama-3.1-8B at 50%, with gradient checkpointing."""

import os
import statistics
import sys
from typing import Any
from unittest import mock

import peft
import torch
from transformers.utils import logging

import libpager.torch
from bench.harness import machine
from bench.harness.arguments import parse_arguments
from bench.harness.machine import settle, timed, timed_without_hooks
from bench.harness.report import Report
from bench.harness.units import MIB
from bench.models import networks
from bench.models.subjects import bf16

TOKENS = 2048
TIMED_STEPS = 15
PASSES = 2  # Forward and backward. A block's recomputation shares its weights with the latter.
PACKING = {"default": "auto", "raw": "off"}
WARM_UP_STEPS = {"default": 12, "raw": 5}


class Trainer:
    """Its adapters never change, so that every step has the same gradients."""

    def __init__(self, model: Any) -> None:
        torch.manual_seed(0)
        config = peft.LoraConfig(r=16, target_modules="all-linear", init_lora_weights=False)
        model.gradient_checkpointing_enable({"use_reentrant": False})
        self.model = peft.get_peft_model(model, config).train()
        self.trained = [one for one in self.model.parameters() if one.requires_grad]
        self.optimizer = torch.optim.AdamW(self.trained, lr=0, fused=True)
        self.ids = torch.randint(networks.LLAMA["vocab_size"], (1, TOKENS), device="cuda")

    def step(self) -> None:
        self.optimizer.zero_grad()
        self.model(input_ids=self.ids, labels=self.ids, use_cache=False).loss.backward()
        self.optimizer.step()

    def gradients(self) -> torch.Tensor:
        """Attention's backward pass adds in a fixed order only when it is told to."""
        torch.use_deterministic_algorithms(True)
        self.step()
        torch.use_deterministic_algorithms(False)
        return torch.cat([one.grad.flatten() for one in self.trained if one.grad is not None])


def main() -> int:
    arguments = parse_arguments(__doc__)
    logging.disable_progress_bar()
    report = Report()
    subject = bf16(arguments.folder / "first", ())
    link = machine.Link(subject.files[0])
    budget = subject.bytes // 2
    moved = PASSES * (subject.bytes_read(TOKENS) - budget)
    plain = Trainer(subject.model)
    expected = plain.gradients()
    for case in arguments.only:
        settle()
        with mock.patch.dict(os.environ, PAGER_PACKING=PACKING[case]):
            paged = Trainer(subject.paged(budget))
        first = [timed(paged.step) for _ in range(WARM_UP_STEPS[case])]
        print(f"{case}, ms:", *(round(seconds * 1e3) for seconds in first))
        rate = link.rate()
        before = int(libpager.torch.stats(paged.model)["uploaded_bytes"])
        # In turns, since Python limits both and its speed drifts.
        pairs = [(timed(paged.step), timed_without_hooks(plain.step)) for _ in range(TIMED_STEPS)]
        step, compute = map(statistics.median, zip(*pairs, strict=True))
        uploaded = int(libpager.torch.stats(paged.model)["uploaded_bytes"]) - before
        on_link = moved * 2 / (rate + link.rate())
        equal = machine.same_bits(paged.gradients(), expected) and bool(expected.isfinite().all())
        report.require_equal_bits(equal, f"in the gradients, {case}")
        detail = (
            f"{step * 1e3:.0f} ms; plain {compute * 1e3:.0f}, link {on_link * 1e3:.0f}; "
            f"{uploaded // TIMED_STEPS // MIB} MiB moved, of {moved // MIB} raw"
        )
        report(f"step / floor, {case}", step / max(compute, on_link), "at most", 1.2, detail)
        del paged
    return report.close()


if __name__ == "__main__":
    sys.exit(main())
