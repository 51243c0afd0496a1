"""Under the plug-in, llama.cpp gives the logits of a run in which all fits."""

import gguf
import pytest
from bench.llama_cpp.gguf_files import write_tensors
from llama_cpp import PROMPT

MIXTURES = ["mixture", "shared expert", "biases", "floats"]


@pytest.mark.parametrize("batch", [3, 16])
@pytest.mark.parametrize("name", ["dense", *MIXTURES])
def test_a_model_in_a_part_of_its_size(llama, models, name, batch):
    options = {"prompt": PROMPT[: 8 * batch]}
    run = llama.logits(models(name), "-ub", batch, PAGER_BUDGET="55%", **options)
    assert run.logits == llama.stock_logits(models(name), "-ub", batch, **options)
    assert run.report.peak <= 0.55 * run.report.model
    assert run.report.uploaded > (run.report.model if name == "dense" else 0)
    assert (run.report.misses < run.report.lookups) == (llama.on_gpu and name != "dense")


@pytest.mark.parametrize("name", MIXTURES)
def test_experts_that_all_fit_need_no_cache(gpu, models, name):
    run = gpu.logits(models(name), "-ub", 3, prompt=PROMPT[:24])
    assert run.logits == gpu.stock_logits(models(name), "-ub", 3, prompt=PROMPT[:24])
    assert run.report.lookups == 0
    assert run.report.uploaded <= run.report.model


def test_a_cache_on_the_plain_path_gets_its_room_in_one_piece(gpu, models):
    options = {"prompt": PROMPT[:8]}
    run = gpu.logits(
        models("many experts"),
        "-ub",
        2,
        PAGER_BUDGET=' "80%" ',
        PAGER_SIM_PROFILE="rocm",
        **options,
    )
    assert run.logits == gpu.stock_logits(models("many experts"), "-ub", 2, **options)


@pytest.mark.parametrize("budget", ["75%", "auto"])
@pytest.mark.parametrize("name", ["dense", "mixture"])
def test_a_long_prompt(gpu, models, name, budget):
    options = {"prompt": PROMPT * 6}
    run = gpu.logits(models(name), "-ub", 256, PAGER_BUDGET=budget, **options)
    assert run.logits == gpu.stock_logits(models(name), "-ub", 256, **options)


@pytest.mark.parametrize(
    "variables",
    [
        {"PAGER_SIM_PROFILE": "geforce"},
        {"PAGER_SIM_PROFILE": "rocm"},
        {"PAGER_SIM_PROFILE": "wsl"},
        {"PAGER_MEMORY_PATH": "plain"},
        {"PAGER_MEMORY_PATH": "unaliased"},
        {"PAGER_HOST_BUDGET": "2MiB"},
        {"PAGER_CHECK": "1"},
    ],
    ids=lambda variables: "=".join(*variables.items()),
)
@pytest.mark.parametrize("name", ["dense", "mixture"])
def test_other_machines(gpu, models, name, variables):
    options = {"prompt": PROMPT[:8]}
    run = gpu.logits(models(name), "-ub", 2, PAGER_BUDGET="70%", **variables, **options)
    assert run.logits == gpu.stock_logits(models(name), "-ub", 2, **options)


@pytest.mark.parametrize("arguments", [("-nkvo",), ("-ngl", 4), ("-ncmoe", 2), ("-fa", "off")])
def test_options_that_split_the_graph(llama, models, arguments):
    arguments = ("-ub", 16, "--no-repack", *arguments)
    run = llama.logits(models("mixture"), *arguments, PAGER_BUDGET="90%")
    assert run.logits == llama.stock_logits(models("mixture"), *arguments)


def test_experts_whose_types_cannot_share_a_bank_are_paged_whole(gpu, models):
    run = gpu.logits(models("many types"), "-ub", 4, PAGER_BUDGET="70%")
    assert run.logits == gpu.stock_logits(models("many types"), "-ub", 4)
    assert "layers of experts differ too much" in run.log


def test_split_files(llama, models, tmp_path):
    split = llama.run("gguf-split", "--split-max-tensors", 30, models("mixture"), tmp_path / "part")
    assert split.returncode == 0, split.stderr
    first, *others = sorted(tmp_path.glob("part-*.gguf"))
    assert others
    run = llama.logits(first, "-ub", 16, PAGER_BUDGET="55%")
    assert run.logits == llama.stock_logits(models("mixture"), "-ub", 16)


def test_a_lora(llama, models, tmp_path):
    writer = gguf.GGUFWriter(tmp_path / "lora.gguf", "qwen3moe")
    writer.add_type("adapter")
    writer.add_string("adapter.type", "lora")
    writer.add_float32("adapter.lora.alpha", 64)
    tensors = []
    for name, experts in {"attn_q": (), "ffn_up_exps": (16,), "ffn_down_exps": (16,)}.items():
        tensors.append((f"blk.1.{name}.weight.lora_a", (*experts, 4, 256), "F32"))
        tensors.append((f"blk.1.{name}.weight.lora_b", (*experts, 256, 4), "F32"))
    write_tensors(writer, tensors)
    arguments = (models("mixture"), "-ub", 4, "--lora", tmp_path / "lora.gguf")
    logits = llama.logits(*arguments, PAGER_BUDGET="55%").logits
    assert llama.stock_logits(*arguments) == logits != llama.stock_logits(*arguments[:3])
