import functools
import os
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
sys.path += [str(ROOT / "tests/tools"), str(ROOT)]

import built  # noqa: E402
import daemon  # noqa: E402
from bench.llama_cpp.gguf_files import Shape, write_model  # noqa: E402
from llama_cpp import Llama  # noqa: E402

build = built.build
longer_model = built.longer_model
site = daemon.site

# Mostly Q8_0, since a llama.cpp for any x86-64 multiplies the smaller types very slowly.
_MIXTURE = {"layers": 6, "width": 256, "hidden": 256, "experts": 16, "routed": 2, "kind": "Q8_0"}
SHAPES = {
    "dense": Shape("qwen3", 12, 256, 256, kind="Q8_0", down_kinds=("Q4_K", "Q8_0")),
    "mixture": Shape("qwen3moe", **_MIXTURE, down_kinds=("Q4_K", "Q8_0")),
    "shared expert": Shape("qwen2moe", **_MIXTURE),
    "biases": Shape("gpt-oss", **_MIXTURE | {"kind": "MXFP4"}),
    "floats": Shape("qwen3moe", **_MIXTURE | {"kind": "BF16"}),
    "many experts": Shape("qwen3moe", **_MIXTURE | {"experts": 64}),
    "many types": Shape(
        "qwen3moe", **_MIXTURE, down_kinds=("Q8_0", "Q5_0", "Q4_1", "TQ2_0", "Q4_K", "TQ1_0")
    ),
}


@pytest.fixture(scope="session")
def programs(build):
    folder = Path(os.environ.get("PAGER_TEST_LLAMA", build / "llama/programs/bin"))
    if not (build / "integrations/ggml/libggml-pager.so").exists() or not folder.exists():
        pytest.skip("there is no llama.cpp; see docs/guides/llama-cpp.md")
    return folder


@pytest.fixture(scope="session")
def model_of(programs, tmp_path_factory):
    return functools.cache(
        lambda shape: write_model(tmp_path_factory.mktemp("gguf") / "model.gguf", shape)
    )


@pytest.fixture(scope="session")
def models(model_of):
    return lambda name: model_of(SHAPES[name])


@pytest.fixture
def cpu(programs, build, tmp_path):
    return Llama(programs, build, tmp_path, "cpu")


@pytest.fixture
def gpu(programs, build, tmp_path):
    return Llama(programs, build, tmp_path, "simulated")


@pytest.fixture(params=["cpu", "gpu"])
def llama(request):
    return request.getfixturevalue(request.param)
