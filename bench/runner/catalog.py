"""Every benchmark, and what it needs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from bench.harness.arguments import PAGERCTL, PAGERD, PLUGIN

ANY_GPU = 0
TORCH = ("libpager", "torch", "safetensors")
TRANSFORMERS = (*TORCH, "transformers", "accelerate")


@dataclass(frozen=True)
class Benchmark:
    name: str
    module: str
    summary: str
    parts: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """Those that can run alone, each with the packages that only it needs."""
    gpu_gb: int | None = None
    prefers_gpu: bool = False
    """It needs none, and uses one if it can."""
    ram_gb: int = 0
    disk_gb: int = 0
    packages: Sequence[str] = ()
    programs: Sequence[str] = ()
    """Within the build's folder."""
    inputs: Sequence[str] = ()
    """The options of `python -m bench` that it cannot do without."""
    optional_inputs: Sequence[str] = ()

    @property
    def folder(self) -> str:
        return self.module.split(".")[-2]

    @property
    def uses_gpu(self) -> bool:
        return self.gpu_gb is not None or self.prefers_gpu


def _parts(names: str, **packages: str) -> dict[str, Sequence[str]]:
    return {name: packages.get(name, "").split() for name in names.split()}


# Those that the pictures are drawn from come first.
BENCHMARKS = [
    Benchmark(
        "race",
        "bench.race.run",
        "Llama-3.1-8B beside other offloaders and loaders, in equal GPU memory",
        _parts(
            "packed raw aimdo mmgp diffusers instanttensor safetensors accelerate",
            aimdo="comfy-aimdo",
            mmgp="mmgp",
            diffusers="diffusers",
            instanttensor="instanttensor",
            accelerate="accelerate",
        ),
        gpu_gb=24,
        ram_gb=64,
        disk_gb=16,
        packages=(*TORCH, "transformers"),
    ),
    Benchmark(
        "comfyui",
        "bench.comfyui.workflows",
        "FLUX and Wan in a ComfyUI server, beside its dynamic VRAM",
        _parts("bf16 fp8 fits video", video="sentencepiece"),
        prefers_gpu=True,
        disk_gb=35,
        packages=(*TORCH, "comfy-aimdo", "comfy-kitchen"),
        inputs=["--comfyui"],
    ),
    Benchmark(
        "llama-cpp",
        "bench.llama_cpp.serving",
        "llama-server with the plug-in, beside its own ways to offload",
        _parts("decoding prompt dense"),
        gpu_gb=32,
        disk_gb=53,
        packages=("torch", "safetensors", "gguf"),
        programs=[PLUGIN],
        inputs=["--llama-cpp"],
    ),
    Benchmark(
        "llama",
        "bench.paging.llama",
        "Llama-3.1-8B without packing, against the floor",
        _parts("steady paths staged resident nf4 opening switch graph", nf4="bitsandbytes"),
        gpu_gb=48,
        disk_gb=38,
        packages=TRANSFORMERS,
    ),
    Benchmark(
        "diffusion",
        "bench.paging.diffusion",
        "FLUX and MiniMax H3 against the floor, and beside accelerate and diffusers",
        _parts("flux h3 accelerate diffusers tight", accelerate="accelerate"),
        gpu_gb=48,
        ram_gb=100,
        disk_gb=24,
        packages=(*TORCH, "diffusers"),
    ),
    Benchmark(
        "default-settings",
        "bench.paging.default_settings",
        "models with no setting, where little GPU memory is free",
        _parts("allocations sdxl nf4", sdxl="diffusers", nf4="bitsandbytes"),
        gpu_gb=48,
        disk_gb=29,
        packages=TRANSFORMERS,
    ),
    Benchmark(
        "training",
        "bench.paging.training",
        "a step of LoRA training",
        _parts("default raw"),
        gpu_gb=48,
        disk_gb=16,
        packages=(*TRANSFORMERS, "peft"),
    ),
    Benchmark(
        "larger-than-ram",
        "bench.paging.larger_than_ram",
        "a pipeline that neither the GPU nor RAM can hold",
        _parts("pipeline scarce together ample"),
        gpu_gb=32,
        ram_gb=64,
        disk_gb=45,
        packages=TORCH,
    ),
    Benchmark(
        "link-profile",
        "bench.paging.link_profile",
        "where a step's time above the floor goes, at each budget in percent",
        _parts("25 50 80"),
        gpu_gb=32,
        disk_gb=16,
        packages=TRANSFORMERS,
    ),
    Benchmark(
        "self-packing",
        "bench.packing.self_packing",
        "how fast a model is once it has packed itself, and how soon",
        _parts("bf16 fp8"),
        gpu_gb=48,
        disk_gb=25,
        packages=TRANSFORMERS,
    ),
    Benchmark(
        "packed-steps",
        "bench.packing.steps",
        "packed steps beside raw ones, and the rates of packing and of the decoder",
        _parts("bf16 fp8"),
        gpu_gb=48,
        disk_gb=44,
        packages=TRANSFORMERS,
        programs=[PAGERCTL, "bench/decoder_bench"],
    ),
    Benchmark(
        "packed-cache",
        "bench.packing.cache",
        "a model that the disk limits, with a packed cache and without",
        gpu_gb=24,
        disk_gb=27,
        packages=TRANSFORMERS,
        programs=[PAGERCTL],
    ),
    Benchmark(
        "packed-sizes",
        "bench.packing.sizes",
        "how small pretrained weights pack; it downloads three small models",
        packages=("torch", "safetensors", "huggingface-hub"),
        programs=[PAGERCTL],
    ),
    Benchmark(
        "mixture",
        "bench.experts.mixture",
        "Qwen3-30B-A3B in transformers, beside the plain model and other offloaders",
        _parts("decoding unregistered fits prompt opening peers", peers="diffusers"),
        gpu_gb=48,
        disk_gb=16,
        packages=TRANSFORMERS,
        optional_inputs=["--traces"],
    ),
    Benchmark(
        "expert-routing",
        "bench.experts.routing",
        "the expert cache on recorded routing, beside LRU",
        _parts("quantized bf16"),
        gpu_gb=ANY_GPU,
        programs=["bench/routing_bench"],
        inputs=["--traces"],
    ),
    Benchmark(
        "expert-eviction",
        "bench.experts.eviction",
        "misses of experts on synthetic routing, between LRU's and the fewest possible",
        programs=["bench/experts_bench"],
    ),
    Benchmark(
        "preload",
        "bench.processes.preload",
        "an unmodified script under pagerctl exec",
        gpu_gb=64,
        disk_gb=16,
        packages=("torch", "transformers", "accelerate"),
        programs=[PAGERCTL],
    ),
    Benchmark(
        "daemon",
        "bench.processes.daemon",
        "two programs that take turns, or share a model, under pagerd",
        _parts("turns sharing steady unmodified"),
        gpu_gb=64,
        disk_gb=32,
        packages=TRANSFORMERS,
        programs=[PAGERCTL, PAGERD],
    ),
    Benchmark(
        "daemon-joins",
        "bench.processes.daemon_joins",
        "pagerd's CPU time for 90 clients to join, and for 900",
        programs=[PAGERD],
    ),
    Benchmark(
        "plan-accuracy",
        "bench.planner.accuracy",
        "the planner's forecasts beside measured steps",
        gpu_gb=ANY_GPU,
        disk_gb=24,
        programs=[PAGERCTL],
        inputs=["--shapes"],
    ),
    Benchmark(
        "plan-scaling",
        "bench.planner.scaling",
        "the planner's time and memory for up to 189,000 tensors",
        programs=[PAGERCTL],
    ),
    Benchmark(
        "c-abi",
        "bench.abi.calls",
        "the cost of a pin and of an allocation, and steps with waits in them",
        _parts("calls steps"),
        prefers_gpu=True,
        programs=["bench/abi_bench"],
    ),
    Benchmark(
        "builds",
        "bench.regression.builds",
        "this build beside another, in turns; --cases chooses among its cases",
        gpu_gb=48,
        disk_gb=90,
        packages=(*TRANSFORMERS, "bitsandbytes", "diffusers"),
        inputs=["--other-build"],
    ),
]


def choose(words: Sequence[str]) -> list[Benchmark]:
    """Each word is `all`, a benchmark's name or a folder's."""
    chosen: dict[str, Benchmark] = {}
    for word in words:
        found = [one for one in BENCHMARKS if word in ("all", one.name, one.folder)]
        if not found:
            raise LookupError(f"no benchmark is named {word}: see `python -m bench list`")
        chosen |= {one.name: one for one in found}
    return list(chosen.values())
