"""Small model files for the tests of pagerctl, and the way to call it."""

import json
import math
import os
import re
import struct
import subprocess
from pathlib import Path

import pytest

KIB, MIB, GIB = 2**10, 2**20, 2**30
HOSTILE_NAME = '</td><script>alert("x")</script>\x1b[2J\x9b\n&amp;'
CONFIG = {
    "model_type": "llama",
    "num_hidden_layers": 8,
    "num_attention_heads": 8,
    "num_key_value_heads": 2,
    "hidden_size": 256,
    "max_position_embeddings": 262144,
    "torch_dtype": "bfloat16",
}
KV_BYTES_PER_TOKEN = 8 * 2 * (32 + 32) * 2


def pagerctl(*arguments, status=0):
    program = os.environ.get("PAGERCTL")
    if not program:
        pytest.skip("PAGERCTL does not name the pagerctl to test")
    done = subprocess.run([program, *map(str, arguments)], capture_output=True, encoding="utf-8")
    assert done.returncode == status, done.stderr
    return done


def answer(*arguments, status=0):
    return json.loads(pagerctl(*arguments, "--json", status=status).stdout)


def refusal(*arguments):
    """The one line with which pagerctl refuses bad input."""
    done = pagerctl(*arguments, status=2)
    assert done.stdout == ""
    assert done.stderr.count("\n") == 1
    return done.stderr


def has_control_characters(text):
    return re.search("[\x00-\x09\x0b-\x1f\x7f-\x9f]", text) is not None


def sample(name):
    """One of the files that other programs wrote."""
    shared = Path(os.environ.get("PAGER_TEST_SHARED", Path(__file__).parents[3] / "shared"))
    path = shared / "files" / name
    if not path.exists():
        pytest.skip(f"the sample {path} is absent")
    return path


def write_safetensors(path, shapes, dtype="BF16", element_bytes=2):
    """A sparse file of zeros."""
    header, end = {}, 0
    for name, shape in shapes.items():
        start, end = end, end + element_bytes * math.prod(shape)
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        file.truncate(8 + len(text) + end)
    return path


def blocks(count=8, width=256, stem="model.layers"):
    shapes = {}
    for block in range(count):
        shapes[f"{stem}.{block}.input_layernorm.weight"] = [width]
        shapes[f"{stem}.{block}.self_attn.q_proj.weight"] = [width, width]
        shapes[f"{stem}.{block}.mlp.up_proj.weight"] = [3 * width + 5, width]
        shapes[f"{stem}.{block}.mlp.down_proj.weight"] = [width, 3 * width + 5]
    return shapes


def write_llama(folder, width=256, experts=0, **config):
    shapes = {"model.embed_tokens.weight": [4 * width, width], "lm_head.weight": [4 * width, width]}
    for block in range(8):
        for expert in range(experts):
            shapes[f"model.layers.{block}.mlp.experts.{expert}.up_proj.weight"] = [width, width]
    write_safetensors(folder / "model.safetensors", shapes | blocks(width=width))
    (folder / "config.json").write_text(json.dumps(CONFIG | config))
    return folder


def write_pipeline(folder):
    for name, count in [("text_encoder", 4), ("transformer", 16), ("vae", 1)]:
        write_safetensors(folder / name / "model.safetensors", blocks(count, stem="blocks"))
    index = {name: ["diffusers", "Model"] for name in ["vae", "transformer", "text_encoder"]}
    (folder / "model_index.json").write_text(json.dumps(index))
    return folder
