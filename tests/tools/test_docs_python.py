"""The docs' Python blocks, with a tiny model in place of each that they name."""

import re
import subprocess
import sys

import pytest
import torch
import transformers
from huggingface_hub import snapshot_download
from manual import PAGES, blocks, name_of

import libpager.torch

PRELUDE = """
import accelerate, libpager.torch, peft, safetensors.torch, torch
from transformers import AutoConfig, AutoModelForCausalLM

path = small = large = "llama/"
ids = torch.tensor([[3, 4, 5]])


def load_plain(device):
    return AutoModelForCausalLM.from_pretrained(path).to(device)


def is_right(model):
    x = ids.to(model.device)
    same = torch.equal(model(x).logits, load_plain(model.device)(x).logits)
    return same and libpager.torch.stats(model)["uploaded_bytes"] > 0
"""

PAGED = 'model = libpager.torch.from_pretrained(AutoModelForCausalLM, path, budget="50%")'
LOADER = """
def their_loader(file):
    model = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(path))
    model.load_state_dict(safetensors.torch.load_file(file))
    return model
"""
KERNEL = """
def double_in_place(address, count):
    import ctypes
    torch.frombuffer((ctypes.c_float * count).from_address(address), dtype=torch.float32).mul_(2)
"""
ADAPTER = """
adapter, lora = "adapter", peft.LoraConfig(target_modules=["q_proj"], init_lora_weights=False)
peft.get_peft_model(load_plain("cpu"), lora).save_pretrained(adapter)
"""

# What a block takes from the text around it, and what must be true after it.
CONTEXTS = {
    "README#libpager": ("", "is_right(model)"),
    "allocator#pytorch": ("ids = ids.cuda()", "pager.stats()['allocator_bytes'] > 0"),
    "migrating#accelerate": ("config = AutoConfig.from_pretrained(path)", "is_right(model)"),
    "planning#from-a-program": ("", "plan.fits"),
    "pytorch#load-a-model": ("", "is_right(model)"),
    "pytorch#choose-a-budget": ("", "is_right(draft) and is_right(model)"),
    "pytorch#where-the-weights-come-from": (LOADER, "is_right(model)"),
    "pytorch#kernels-that-take-addresses": (
        KERNEL + PAGED.replace(")", ', device="cpu")'),
        "torch.equal(weight, 2 * load_plain('cpu').lm_head.weight)",
    ),
    "pytorch#edits-and-lora": (ADAPTER + PAGED, "is_right(model.unload())"),
    "pytorch#repeatable-edits": (
        PAGED,
        "torch.equal(model.lm_head.weight, load_plain(model.device).lm_head.weight / 2)",
    ),
    "pytorch#cuda-graphs-and-torchcompile": (
        f"torch.set_grad_enabled(False)\n{PAGED}\nmodel, x = model.model.layers[0].mlp, "
        "torch.ones(1, 128, device='cuda')",
        "torch.equal(y, model(x))",
    ),
}
NEED_A_GPU = {"allocator#pytorch", "pytorch#cuda-graphs-and-torchcompile"}
FIRST_PROGRAM = "getting-started#run-it"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    config = transformers.LlamaConfig(
        vocab_size=256,
        hidden_size=128,
        intermediate_size=512,
        num_hidden_layers=8,
        num_attention_heads=4,
    )
    torch.manual_seed(0)
    transformers.LlamaForCausalLM(config).save_pretrained(folder / "llama")
    (folder / "model.safetensors").symlink_to("llama/model.safetensors")
    # transformers takes a folder before a name on the hub, so nothing is downloaded.
    (folder / "openai-community").mkdir()
    (folder / "openai-community/gpt2").symlink_to("../llama")
    return folder


@pytest.mark.parametrize(
    "block", [block for block in blocks("python") if block.name != FIRST_PROGRAM], ids=name_of
)
def test_a_block(folder, monkeypatch, block):
    before, after = CONTEXTS.get(block.name, ("", "True"))
    program = f"{PRELUDE}\n{before}\n{block.code}\nassert {after}\n"
    compiled = compile(program, block.name, "exec")
    monkeypatch.chdir(folder)
    if block.name not in NEED_A_GPU:
        exec(compiled, {})
    elif torch.cuda.is_available():
        # An allocator's pager lasts as long as its process.
        subprocess.run([sys.executable, "-c", program], check=True)
    else:
        pytest.skip("it compiles; PyTorch sees no CUDA device to run it on")


def test_the_first_program_prints_what_its_page_shows(tmp_path, monkeypatch, capsys):
    """This one runs on the real model."""
    program, shown = (block.code for block in blocks() if block.name == FIRST_PROGRAM)
    (download,) = (block.code for block in blocks() if block.name == "getting-started#install")
    name = re.search(r"hf download (\S+)", download)[1]
    files = re.findall(r'--include "?([^"\s]+)', download)
    try:
        model = snapshot_download(name, allow_patterns=files, ignore_patterns="*/*")
    except Exception as error:  # The hub's client raises many unrelated types.
        pytest.skip(f"cannot download {name}: {type(error).__name__}")
    (tmp_path / "smollm").symlink_to(model)
    monkeypatch.chdir(tmp_path)
    exec(program, {})
    assert capsys.readouterr().out == shown


def test_the_python_names_exist():
    text = "".join(page.read_text() for page in PAGES)
    assert set(re.findall(r"\blibpager\.torch\.(\w+)", text)) <= set(libpager.torch.__all__)
    assert set(re.findall(r"\blibpager\.(\w+)\(", text)) <= set(libpager.__all__)
