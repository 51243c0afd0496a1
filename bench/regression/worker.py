"""What each of the processes of builds.py does with its own build of libpager."""

import functools
import hashlib
import os
from pathlib import Path
from typing import Any, NamedTuple

import safetensors.torch
import torch
from transformers import AutoModelForCausalLM
from transformers.utils import logging

import libpager
import libpager.torch
from bench.harness import machine
from bench.models import networks, subjects
from bench.models.decoding import Decoder


class Case(NamedTuple):
    model: str
    budget: str
    tokens: tuple[int, ...] = (1,)
    path: str = "aliased"
    packing: str = "off"
    pinning_budget: int | None = None
    is_graph: bool = False


class Steps(NamedTuple):
    seconds: list[float]
    digest: str  # Of the last output.
    uploaded: int  # In a step.


EMPTY = {
    "fp8": lambda: networks.with_fp8_layers(networks.llama(seed=1, device="meta")),
    "flux": networks.flux,
    "h3": networks.h3,
}

_models: list[tuple[Case, Any]] = []


def location() -> str:
    logging.disable_progress_bar()
    torch.set_grad_enabled(False)
    return f"{libpager.__path__[0]} on {torch.cuda.get_device_name()}"


def write(model: str, folder: Path) -> Path:
    path = folder / {"llama": "first", "nf4": "nf4"}.get(model, f"{model}.safetensors")
    if path.exists():
        return path
    if model == "llama":
        networks.write_llama(path)
    elif model == "nf4":
        networks.save_unless_there(subjects.in_nf4(write("llama", folder)), path)
    elif model == "fp8":
        safetensors.torch.save_file(networks.with_fp8_layers(networks.llama(1)).state_dict(), path)
    else:
        networks.write_randomized(EMPTY[model], path)
    torch.cuda.empty_cache()
    return path


def _pager(case: Case, path: Path) -> libpager.Pager:
    os.environ["PAGER_PACKING"] = case.packing
    size = sum(file.stat().st_size for file in ([path] if path.is_file() else path.iterdir()))
    budget = size * int(case.budget[:-1]) // 100 if case.budget.endswith("%") else case.budget
    return libpager.Pager(budget, "cuda", case.pinning_budget, case.path)


def open_model(case: Case, path: Path, pager: libpager.Pager | None = None) -> None:
    pager = pager or _pager(case, path)
    if path.is_dir():
        model = libpager.torch.from_pretrained(AutoModelForCausalLM, path, budget=pager)
    else:
        model = libpager.torch.page(EMPTY[case.model](), pager, weights=path)
    _models.append((case, model))


def close_models() -> None:
    _decoder.cache_clear()
    _models.clear()
    machine.release_memory()


@functools.cache
def _decoder(model: Any) -> Decoder:
    return Decoder(model, paged=True)


def _step(case: Case, model: Any, tokens: int) -> torch.Tensor:
    if case.is_graph:
        _decoder(model).step()
        return _decoder(model).history[-1]
    if case.model in ("flux", "h3"):
        return (networks.flux_step if case.model == "flux" else networks.h3_step)(model, tokens)
    logits: torch.Tensor = model(torch.arange(tokens, device="cuda")[None], use_cache=False).logits
    return logits[0, -64:]


def steps(tokens: int, count: int, which: int = 0) -> Steps:
    case, model = _models[which]
    outputs = []
    before = int(libpager.torch.stats(model)["uploaded_bytes"])
    seconds = [
        machine.timed(lambda: outputs.append(_step(case, model, tokens).clone()))
        for _ in range(count)
    ]
    torch.cuda.synchronize()  # Or its prefetches would take the link from the other build.
    digest = hashlib.sha256(outputs[-1].view(torch.uint8).cpu().numpy().tobytes()).hexdigest()
    uploaded = int(libpager.torch.stats(model)["uploaded_bytes"]) - before
    return Steps(seconds, digest, uploaded // count)


def opening(path: Path, budget: str) -> float:
    """And the first step."""
    close_models()
    return machine.timed(lambda: open_model(Case("llama", budget), path)) + steps(1, 1).seconds[0]


def switch(path: Path, budget: str) -> float:
    """The first step of one model after some of another."""
    if not _models:
        pager = _pager(case := Case("llama", budget), path)
        for which in range(2):
            open_model(case, path, pager)
            steps(1, 4, which)
    _models.append(_models.pop(0))
    return steps(1, 4, which=-1).seconds[0]
