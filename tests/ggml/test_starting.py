"""What --fit makes of a paged model, and what is refused at the start."""

import json
import re
import subprocess

import pytest
from bench.llama_cpp.gguf_files import Shape, write_model

GIB = 1 << 30
# Its KV cache takes 96 KiB a token, and its weights 13 GiB.
LARGE = {
    "layers": 48,
    "width": 4096,
    "heads": 32,
    "kv_heads": 4,
    "head_width": 128,
    "context": 262144,
}


@pytest.fixture(scope="module", params=["dense", "mixture"])
def large(request, programs, tmp_path_factory):
    is_dense = request.param == "dense"
    shape = (
        Shape("qwen3", hidden=36864, **LARGE)
        if is_dense
        else Shape("qwen3moe", hidden=768, experts=48, routed=4, **LARGE)
    )
    return write_model(tmp_path_factory.mktemp("large") / "large.gguf", shape, seed=None)


def fitted(gpu, model, memory, *arguments, **variables):
    arguments = ("-m", model, "-dev", "PAGER0", *arguments)
    result = gpu.run("fit-params", *arguments, PAGER_SIM_MEMORY=str(memory), **variables)
    assert result.returncode == 0, result.stderr
    context, layers, rest = re.fullmatch(r"-c (\d+) -ngl (-?\d+)(.*)\n", result.stdout).groups()
    assert (int(layers) in (-1, 49), rest) == (True, ""), "it has moved weights to the CPU"
    return int(context) * 96 * 1024


def test_fit_leaves_the_weights_most_of_the_card(gpu, large):
    assert 1.5 * GIB < fitted(gpu, large, 12 * GIB) < 3 * GIB
    assert 6 * GIB < fitted(gpu, large, 12 * GIB, PAGER_BUDGET="3GiB") < 8 * GIB
    assert fitted(gpu, large, 4 * GIB) > 0


def test_fit_keeps_a_context_that_the_user_chose(gpu, large):
    assert fitted(gpu, large, 12 * GIB, "-c", 65536) == 6 * GIB


def test_fit_keeps_all_weights_on_a_card_that_holds_them(gpu, large):
    size = large.stat().st_size
    assert 2 * GIB < fitted(gpu, large, size + 4 * GIB) < 3.5 * GIB


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"PAGER_BUDGET": "plenty"}, "PAGER_BUDGET: 'plenty' is not a size"),
        ({"PAGER_BUDGET": "1MiB"}, "too little for one layer beside the largest weight: give 6MiB"),
        ({"GGML_CUDA_GRAPH_OPT": "1"}, "cannot page with GGML_CUDA_GRAPH_OPT"),
    ],
)
def test_it_does_not_start_with(cpu, models, tmp_path, variables, message):
    arguments = ("-m", models("mixture"), "-dev", "PAGER0", "-n", 1, "-p", 1)
    result = cpu.run("bench", *arguments, **variables)
    assert result.returncode == 1
    assert message in result.stderr


def test_another_version_of_ggml_is_refused(cpu, models, tmp_path):
    source = 'const char* ggml_version(void) { return "9.8.7"; }'
    other = tmp_path / "other.so"
    subprocess.run(["cc", "-shared", "-xc", "-", "-o", other], input=source, text=True, check=True)
    result = cpu.run("bench", "-m", models("dense"), "-dev", "PAGER0", LD_PRELOAD=str(other))
    assert result.returncode == 1
    assert re.search(r"built for ggml [\d.]+, and this program has another \(9.8.7", result.stderr)


def test_a_model_that_is_not_mapped_says_so_and_is_right(gpu, models):
    is_new = "--load-mode" in gpu.run("results", "--help").stdout
    run = gpu.logits(models("dense"), *(["-lm", "none"] if is_new else ["--no-mmap"]))
    assert "only a mapped model is paged" in run.log
    assert run.logits == gpu.stock_logits(models("dense"))


@pytest.mark.parametrize(("device", "hints"), [("CUDA0", 1), ("PAGER0", 0)])
def test_a_forgotten_device_gets_a_hint(gpu, models, device, hints):
    log = gpu.logits(models("dense"), device=device, prompt="a").log
    assert log.count("nothing is paged on this GPU without -dev PAGER0") == hints


def test_the_benchmark_and_the_chat_run(cpu, models):
    arguments = ("-m", models("mixture"), "-dev", "PAGER0", "-t", 1, "-n", 4)
    result = cpu.run("bench", *arguments, "-p", 40, "-r", 1, "-o", "json", PAGER_BUDGET="55%")
    assert [(one["devices"], one["avg_ts"] > 0) for one in json.loads(result.stdout)] == [
        ("PAGER0", True)
    ] * 2
    chat = ("-p", "hello", "-st", "-c", 512, "--grammar", "root ::= [a-z]{3}")
    result = cpu.run("cli", *arguments, *chat, PAGER_BUDGET="55%")
    assert (result.returncode, "Generation:" in result.stdout) == (0, True), result.stderr
