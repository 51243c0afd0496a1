"""safetensors and instanttensor, with each way that they have to read the page cache."""

from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.metadata import version

import torch
from transformers import AutoConfig, AutoModelForCausalLM

from bench.race.course import DEVICE, Course, Step, stepper
from bench.race.results import Entry, Record, guarded

Tensors = dict[str, torch.Tensor]


def race_loader(
    course: Course, package: str, variants: Mapping[str, Callable[[], Tensors]]
) -> Iterator[Record]:
    def make_step(tensors: Tensors) -> Step:
        """The quickest way, which leaves out all that from_pretrained checks."""
        config = AutoConfig.from_pretrained(course.checkpoint)
        with torch.device("meta"):
            model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
        model.load_state_dict(tensors, assign=True)
        model.model.rotary_emb = type(model.model.rotary_emb)(config).to(DEVICE)
        return stepper(model)

    course.open()
    for settings, load in variants.items():
        entry = Entry(package, version(package), settings)
        yield from guarded(f"{package}, {settings}", course.loads(entry, load, make_step))


def race_safetensors(course: Course) -> Iterator[Record]:
    from safetensors.torch import load_file

    def load(backend: str, threads: int) -> Tensors:
        read = partial(load_file, device=str(DEVICE), backend=backend)
        with ThreadPoolExecutor(threads) as pool:
            return {name: t for file in pool.map(read, course.files) for name, t in file.items()}

    variants = {
        "`mmap`": partial(load, "mmap", 1),
        "`pread`, a thread for each file": partial(load, "pread", len(course.files)),
    }
    yield from race_loader(course, "safetensors", variants)


def race_instanttensor(course: Course) -> Iterator[Record]:
    from instanttensor import Backend, BackendPolicy, safe_open

    def load(backend: object) -> Tensors:
        files = [str(file) for file in course.files]
        with safe_open(files, framework="pt", device=DEVICE, backend=backend) as opened:
            return dict(opened.tensors())

    # Its default reads the disk directly, past the page cache.
    variants = {
        "`MMAP`": partial(load, Backend.MMAP),
        "`BUFFERED`": partial(load, BackendPolicy.BUFFERED),
    }
    yield from race_loader(course, "instanttensor", variants)
