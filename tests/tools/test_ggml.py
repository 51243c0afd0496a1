"""examples/ggml, with a real libllama and pretrained weights. See docs/ggml.md."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

gguf = pytest.importorskip("gguf")
hub = pytest.importorskip("huggingface_hub")

ROOT = Path(__file__).resolve().parents[2]
PROGRAM = "examples/ggml/paged_llama"
GPT2 = "openai-community/gpt2"
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M"
PROMPT = "The capital of France is"
# More than one batch of 512 tokens, which ggml also hands to its BLAS back end if it has one.
LONG_PROMPT = "One, two, three, four, five, six. " * 50
STEPS = 8


def convert(*arguments):
    command = [sys.executable, ROOT / "examples/ggml/convert.py", *arguments]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.fixture(scope="module")
def quantizer(build):
    if not (build / PROGRAM).exists():
        pytest.skip("the build found no libllama; see docs/ggml.md")
    return shutil.which("llama-quantize") or pytest.skip("llama-quantize is not on the PATH")


@pytest.fixture(scope="module")
def files(quantizer, tmp_path_factory):
    """Gives a model's GGUF file of a type, and makes it only once."""
    folder = tmp_path_factory.mktemp("gguf")

    def get(name, kind="Q4_K_M"):
        path = folder / f"{Path(name).name}-{kind}.gguf"
        if path.exists():
            return path
        if kind == "F16":
            try:
                hub.hf_hub_download(name, "model.safetensors")
            except Exception as error:  # The hub's client raises many unrelated types.
                pytest.skip(f"cannot download {name}: {type(error).__name__}")
            result = convert(name, path)
        else:
            command = [quantizer, get(name, "F16"), path, kind]
            result = subprocess.run(command, capture_output=True, errors="replace")
        assert result.returncode == 0, result.stderr
        return path

    yield get
    shutil.rmtree(folder)


@pytest.fixture
def generate(run):
    def call(path, budget="40%", prompt=PROMPT, steps=STEPS, **variables):
        return run(path, budget, prompt, steps, program=PROGRAM, **variables)

    return call


@pytest.fixture
def intercept(tmp_path):
    """Makes a library to preload, which runs C statements before one call of libpager."""
    parameters = {
        "pager_model_open": ["const char* path", "pager_model** model"],
        "pager_unpin": ["pager_lease* lease"],
        "pager_pin": [
            *("pager_vbar* vbar", "const uint32_t* weights", "size_t count"),
            *("void* stream", "uint32_t flags", "pager_lease** lease"),
        ],
    }

    def make(call, statements):
        names = ", ".join(parameter.split()[-1] for parameter in parameters[call])
        source = f"""
            #define _GNU_SOURCE
            #include <dlfcn.h>
            #include <pager/pager.h>
            #include <stdio.h>
            pager_status {call}({", ".join(parameters[call])}) {{
              static int calls;
              ++calls;
              {statements}
              return ((typeof(&{call}))dlsym(RTLD_NEXT, "{call}"))({names});
            }}"""
        library = tmp_path / "intercept.so"
        command = ["cc", "-shared", "-fPIC", f"-I{ROOT}/include", "-xc", "-", "-ldl", "-o", library]
        subprocess.run(command, input=source, text=True, check=True)
        return str(library)

    return make


def text_of(result):
    return result.stdout.rpartition("\n\n")[0]


def equal_steps(result):
    return int(re.search(r"^(\d+) of \d+ paged steps gave the same bits$", result.stdout, re.M)[1])


def copy_of(path, folder):
    """A copy of the file, and its tensors, which can be written to."""
    copy = shutil.copy(path, folder)
    return copy, {tensor.name: tensor for tensor in gguf.GGUFReader(copy, "r+").tensors}


# SmolLM2 is 576 wide, no multiple of 256, so only its down projections can be K-quantized.
@pytest.mark.parametrize(("name", "k_share"), [(GPT2, 0.95), (SMOLLM2, 0.17)])
def test_k_quantized_weights_give_the_same_logits_in_40_percent(files, generate, name, k_share):
    tensors = gguf.GGUFReader(files(name)).tensors
    size = sum(tensor.n_bytes for tensor in tensors)
    assert sum(t.n_bytes for t in tensors if t.tensor_type.name.endswith("_K")) > k_share * size

    result = generate(files(name))
    assert (result.returncode, result.stderr, equal_steps(result)) == (0, "", STEPS)
    figures = re.search(r"model (\d+), budget (\d+), peak (\d+), uploaded (\d+)", result.stdout)
    model, budget, peak, uploaded = map(int, figures.groups())
    assert (model, budget) == (size, size * 40 // 100)
    assert 0.9 * budget < peak <= budget
    assert uploaded > STEPS * 0.55 * size


def test_a_prompt_of_several_batches_gives_the_same_logits(files, generate):
    result = generate(files(GPT2), prompt=LONG_PROMPT, steps=2)
    assert (result.returncode, result.stderr, equal_steps(result)) == (0, "", 2)


@pytest.mark.parametrize("name", [GPT2, SMOLLM2])
def test_the_converted_model_writes_what_transformers_does(files, generate, name):
    transformers = pytest.importorskip("transformers")
    result = generate(files(name, "F16"))
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype="float32")
    tokens = model.generate(**tokenizer(PROMPT, return_tensors="pt"), max_new_tokens=STEPS)
    assert (result.returncode, text_of(result)) == (0, tokenizer.decode(tokens[0]))


def test_weights_come_from_the_pager_alone(files, generate, intercept, tmp_path):
    ruined, tensors = copy_of(files(GPT2), tmp_path)
    for tensor in tensors.values():
        tensor.data.view("u1")[:] = 0xFF  # NaN, as a float and as a block's scale.
    sound = intercept("pager_model_open", f"path = {json.dumps(str(files(GPT2)))};")
    result = generate(ruined, LD_PRELOAD=sound)
    assert (result.returncode, equal_steps(result)) == (1, 0)
    assert text_of(result) == text_of(generate(files(GPT2)))


def test_one_wrong_bit_in_the_pager_fails_the_comparison(files, generate, intercept, tmp_path):
    altered, tensors = copy_of(files(GPT2), tmp_path)
    tensors["blk.5.ffn_down.weight"].data[0, 0] ^= 0x08
    wrong = intercept("pager_model_open", f"path = {json.dumps(altered)};")
    result = generate(files(GPT2), LD_PRELOAD=wrong)
    assert result.returncode == 1 and equal_steps(result) < STEPS


def test_libllamas_mapping_is_unreadable_and_holds_no_memory(files, generate, intercept):
    print_mappings = """
        if (calls == 1) {
          FILE* maps = fopen("/proc/self/smaps", "r");
          for (int c; (c = fgetc(maps)) != EOF;) fputc(c, stderr);
        }"""
    path = files(GPT2)
    result = generate(path, steps=1, LD_PRELOAD=intercept("pager_unpin", print_mappings))
    sealed = rf" ---s .*{path.name}\nSize: +(\d+) kB\n(?:.*\n)*?Rss: +(\d+) kB"
    size, resident = map(int, re.search(sealed, result.stderr).groups())
    assert size * 1024 >= sum(tensor.n_bytes for tensor in gguf.GGUFReader(path).tensors)
    assert resident == 0


@pytest.mark.parametrize(
    ("prompt", "pin"), [(PROMPT, 1), (PROMPT, 400), (LONG_PROMPT, 5)], ids=["first", "late", "long"]
)
def test_a_pin_that_fails_ends_the_run_with_its_error(files, generate, intercept, prompt, pin):
    failing = intercept("pager_pin", f"if (calls == {pin}) weights = (uint32_t[]){{987654}};")
    result = generate(files(GPT2), prompt=prompt, LD_PRELOAD=failing)
    assert (result.returncode, result.stdout) == (2, "")
    assert re.fullmatch(r"paged_llama: .*987654.*\n", result.stderr)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"path": "missing.gguf"}, "cannot open missing.gguf"),
        ({"budget": "10%"}, "the smallest that works is"),
        ({"budget": "plenty"}, "'plenty' is not a size"),
        ({"prompt": ""}, "the prompt is empty"),
        ({"steps": "0"}, "STEPS must be a whole number above 0"),
        ({"steps": "2000"}, "the model takes 1024"),
    ],
)
def test_bad_arguments_are_named(files, generate, arguments, message):
    result = generate(**{"path": files(GPT2)} | arguments)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert message in result.stderr


@pytest.mark.parametrize(
    ("config", "message"),
    [(None, "config.json"), ({"model_type": "t5"}, "the model's type is t5, not gpt2 or llama")],
)
def test_a_folder_that_cannot_be_converted_is_refused(tmp_path, config, message):
    if config is not None:
        (tmp_path / "config.json").write_text(json.dumps(config))
    result = convert(tmp_path, tmp_path / "model.gguf")
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert message in result.stderr
    assert not (tmp_path / "model.gguf").exists()
