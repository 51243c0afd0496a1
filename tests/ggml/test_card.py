"""The logits under ggml's own CUDA kernels, fusion and graphs, which only a card runs."""

import pytest
from bench.llama_cpp.gguf_files import Shape
from llama_cpp import PROMPT, Llama

# A card's pages are large. Rows of 768 are read past their end.
_MIXTURE = {"layers": 12, "width": 1024, "hidden": 768, "experts": 32, "routed": 4}
SHAPES = {
    "dense": Shape("qwen3", 16, 2048, 6400, down_kinds=("Q4_K", "Q8_0")),
    "mixture": Shape("qwen3moe", **_MIXTURE, down_kinds=("Q4_K", "Q8_0")),
    "shared expert": Shape("qwen2moe", **_MIXTURE, heads=16),
    "biases": Shape("gpt-oss", **_MIXTURE, kind="MXFP4"),
    "floats": Shape("qwen3moe", **_MIXTURE, kind="BF16"),
}


@pytest.fixture(scope="module")
def models(model_of):
    return lambda name: model_of(SHAPES[name])


@pytest.fixture(scope="module")
def card(programs, build, tmp_path_factory):
    llama = Llama(programs, build, tmp_path_factory.mktemp("card"), "card")
    if "CUDA0" not in llama.run("server", "--list-devices").stdout:
        pytest.skip("this llama.cpp finds no CUDA device")
    return llama


@pytest.mark.parametrize("batch", [1, 3, 16, 256])
@pytest.mark.parametrize("name", SHAPES)
def test_in_half_its_size_and_where_all_fits(card, models, name, batch):
    arguments, options = (models(name), "-ub", batch), {"prompt": (PROMPT * 6)[: 12 * batch]}
    expected = card.stock_logits(*arguments, **options)
    run = card.logits(*arguments, PAGER_BUDGET="50%", **options)
    assert run.logits == expected
    assert run.report.peak <= run.report.model / 2
    assert card.logits(*arguments, **options).logits == expected


@pytest.mark.parametrize(
    "variables",
    [{"PAGER_REGISTRATION": "0"}, {"PAGER_MEMORY_PATH": "plain"}, {"PAGER_HOST_BUDGET": "128MiB"}],
    ids=lambda variables: "=".join(*variables.items()),
)
@pytest.mark.parametrize("name", ["dense", "mixture"])
def test_as_on_other_cards(card, models, name, variables):
    arguments, options = (models(name), "-ub", 2), {"prompt": PROMPT[:24]}
    run = card.logits(*arguments, PAGER_BUDGET="50%", **variables, **options)
    assert run.logits == card.stock_logits(*arguments, **options)
