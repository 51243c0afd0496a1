"""The docs' shell blocks. Our own commands run, on the host device and on small models."""

import json
import os
import re
import subprocess
import sys

import pytest
from daemon import await_listening, read_line
from manual import ROOT, blocks, name_of
from model_files import blocks as layers
from model_files import write_llama, write_pipeline, write_safetensors

DAEMONS_PAGE = "sharing-a-gpu#"


def our_commands(on_the_daemons_page):
    chosen = [b for b in blocks("sh") if b.name.startswith(DAEMONS_PAGE) == on_the_daemons_page]
    lines = [line for block in chosen for line in block.code.splitlines()]
    commands = [line.partition(" #")[0].strip() for line in lines]
    return list(dict.fromkeys(c for c in commands if re.match(r"(\w+=\S+ )*pager(ctl|d) ", c)))


def write_shape(folder, layers, width, inner, heads, kv_heads, words, tied):
    """A sparse file with the tensors of a published Llama, which a forecast cannot tell from it."""
    kv = width // heads * kv_heads
    block = {
        "input_layernorm": [width],
        "self_attn.q_proj": [width, width],
        "self_attn.k_proj": [kv, width],
        "self_attn.v_proj": [kv, width],
        "self_attn.o_proj": [width, width],
        "post_attention_layernorm": [width],
        "mlp.gate_proj": [inner, width],
        "mlp.up_proj": [inner, width],
        "mlp.down_proj": [width, inner],
    }
    shapes = {"model.embed_tokens": [words, width]}
    shapes |= {f"model.layers.{n}.{name}": block[name] for n in range(layers) for name in block}
    shapes |= {"model.norm": [width]} | ({} if tied else {"lm_head": [words, width]})
    write_safetensors(folder / "model.safetensors", {f"{n}.weight": s for n, s in shapes.items()})
    config = {
        "model_type": "llama",
        "num_hidden_layers": layers,
        "hidden_size": width,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "tie_word_embeddings": tied,
    }
    (folder / "config.json").write_text(json.dumps(config))


@pytest.fixture(scope="module")
def folder(build, tmp_path_factory):
    """With what the examples name."""
    folder = tmp_path_factory.mktemp("reader")
    (folder / "build").symlink_to(build)
    write_llama(folder / "MODEL")
    write_shape(folder / "llama", 32, 4096, 14336, 32, 8, 128256, tied=False)
    write_shape(folder / "smollm", 30, 576, 1536, 9, 3, 49152, tied=True)
    write_pipeline(folder / "flux")
    # The example gives the times of four components.
    write_safetensors(folder / "flux/text_encoder_2/model.safetensors", layers(2, stem="blocks"))
    index = folder / "flux/model_index.json"
    index.write_text(index.read_text().replace("{", '{"text_encoder_2": ["a", "b"], ', 1))
    # A file's name does not decide its format.
    (folder / "model.gguf").symlink_to("MODEL/model.safetensors")
    (folder / "chat.py").write_text("")
    return folder


@pytest.fixture
def start(build, folder, site):
    """Starts a command as a reader would, but with a daemon and a cache of the test's own."""
    path = [build / "tools/pagerctl", build / "tools/pagerd", os.path.dirname(sys.executable)]
    environment = os.environ | {
        "PATH": ":".join([*map(str, path), os.environ["PATH"]]),
        "PAGER_SOCKET": site.socket,
        "XDG_CACHE_HOME": str(site.folder),
        "XDG_CONFIG_HOME": str(site.folder),
    }

    def call(command):
        command = re.sub(r"--seconds \d+", "--seconds 0.1", command)
        hidden = {} if "tests/sim" in command else {"CUDA_VISIBLE_DEVICES": ""}
        process = subprocess.Popen(
            ["bash", "-c", f"exec env {command}"],
            cwd=folder,
            env=environment | hidden,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            bufsize=0,
        )
        site.processes.append(process)
        return process

    return call


def succeed(process):
    output, errors = process.communicate()
    assert process.returncode == 0, errors.decode()
    return output.decode()


@pytest.mark.parametrize("command", our_commands(on_the_daemons_page=False))
def test_a_command(start, command):
    if command.startswith("pagerctl cache"):
        succeed(start("pagerctl pack MODEL"))
    succeed(start(command))


@pytest.mark.parametrize(
    "block", [b for b in blocks("console") if b.code.startswith("$ pagerctl")], ids=name_of
)
def test_the_output_that_a_page_shows(start, block):
    """A forecast is the same on every machine. Of a measurement, only the lines' labels are."""
    command, *shown = (line for line in block.code.splitlines() if line != "...")
    printed = succeed(start(command.removeprefix("$ "))).splitlines()
    width = None if command.startswith("$ pagerctl plan") else 10
    assert {line[:width] for line in shown} <= {line[:width] for line in printed}


def test_the_daemons_page_from_top_to_bottom(start, site):
    (operators_file,) = [b.code for b in blocks("json") if b.name.startswith(DAEMONS_PAGE)]
    (site.folder / "libpager").mkdir()
    (site.folder / "libpager/pagerd.json").write_text(operators_file)
    daemon, *commands = our_commands(on_the_daemons_page=True)
    await_listening(start(daemon.removesuffix("&")))
    site.client("chat").do("open")
    site.await_client("chat", priority=5)
    for command in commands:
        if "--watch" in command:
            assert read_line(start(command).stdout)
        else:
            succeed(start(command))
    site.await_client("chat", limit_bytes=8 * 2**30)


def test_the_other_commands_parse_and_name_files_that_exist():
    script = "".join(block.code for block in blocks("sh"))
    subprocess.run(["bash", "-n"], input=script, text=True, check=True)
    paths = re.findall(
        r"(?:^|\s|\$PWD/)((?:bench|examples|integrations|tests|tools)/[\w./-]+)", script
    )
    targets = re.findall(r"\S+", " ".join(re.findall(r"^ninja .*", script, re.MULTILINE)))
    assert paths
    assert [path for path in paths if path not in targets and not (ROOT / path).exists()] == []
