"""The docs' C and C++ blocks, each as the body of a function in one program for each language."""

import os
import subprocess

import pytest
from manual import ROOT, blocks, name_of
from programs import CUDA

C_PRELUDE = r"""
#include <pager/pager.h>
#include <stdio.h>
#include <stdlib.h>

static void* stream = NULL;
static void check(pager_status status) {
  if (status == PAGER_OK) return;
  fputs(pager_error_message(), stderr);
  exit(1);
}
static void launch(void* stream, const void* address) { (void)*(const volatile char*)address; }
"""

CPP_PRELUDE = r"""
#include <cuda.h>

#include <array>
#include <cstdlib>
#include <pager/pager.hpp>
#include <vector>

using half = uint16_t;
void* stream = nullptr;
void launch(void*, const void* address) { (void)*static_cast<const volatile char*>(address); }
void add_lora(void*, void* address, void* lora) { *(char*)address = *(char*)lora; }
void step(pager::Vbar& vbar, void* stream) {
  for (uint32_t weight = 0; weight < 40; ++weight) vbar.Pin(weight, stream).Unpin();
}
"""

PAGER = 'pager::Pager pager({.device = "host", .budget = 1 << 26});'
MODEL = 'pager::Model model("model.safetensors");'
VBAR = "pager::Vbar vbar(pager, model);"
GRAPH = "engine#cuda-graphs"

# What a block takes from the text around it, and what must be true after it.
CONTEXTS = {
    "allocator#activations-in-the-same-budget": (
        f"{PAGER} const size_t bytes = 4096;",
        "pager.Stats().allocated_bytes == 0 && pager.Stats().allocator_bytes > 0",
    ),
    "engine#pinning": (
        f'{MODEL} {PAGER} {VBAR} const auto [tensor, weight] = model.Find("lm_head.weight");',
        "vbar.Stats().leases == 0 && vbar.Stats().uploaded_bytes > 0",
    ),
    "engine#repeatable-edits": (
        f'{MODEL} {PAGER} {VBAR} const auto [tensor, weight] = model.Find("lm_head.weight");'
        "char lora = 77;",
        "*vbar.Pin(weight).Address<char>(tensor) == 77",
    ),
    GRAPH: (
        f"""
        {MODEL} pager::Pager pager({{.device = "cuda", .budget = 3 << 19}}); {VBAR}
        CUcontext context; CUstream stream; CUgraph graph; CUgraphExec executable = nullptr;
        cuDevicePrimaryCtxRetain(&context, 0);
        cuCtxSetCurrent(context);
        cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING);
        for (int i = 0; i < 3; ++i) step(vbar, stream);
        """,
        "executable && !cuStreamSynchronize(stream) && vbar.Stats().streamed_bytes_per_step > 0",
    ),
    "experts#using-it": (
        f"""
        {MODEL} {PAGER} {VBAR} const uint32_t tensor = model.Find("lm_head.weight").tensor;
        const uint64_t stack_of_layer_0 = tensor, stack_of_layer_1 = tensor, bytes = 64;
        const uint32_t layer = 1, count = 2; int32_t ids[] = {{3, 0}}, slots[2] = {{}};
        """,
        "bank.stride == 64 && slots[0] > 0 && slots[1] > 0 && slots[0] != slots[1]",
    ),
    "experts#guessing-the-next-layer": (
        f"""
        {MODEL} {PAGER} {VBAR} const uint32_t tensor = model.Find("lm_head.weight").tensor;
        const std::vector ranges(2, pager_range{{tensor, 0, 64}});
        pager::Experts experts(vbar, {{0, 2, 1, 1, 1, ranges.data()}});
        const uint32_t layer = 0, layers = 2, count = 1; int32_t guessed_ids[1] = {{}}, slot;
        pager::Lease lease = experts.Pin(layer, guessed_ids, &slot, count, stream);
        """,
        "pager_experts_guess(experts.get(), lease.get(), 1, guessed_ids, 1, 0) != PAGER_OK",
    ),
    "migrating#comfy-aimdo": (
        f"{PAGER} const size_t bytes = 4096; static const char host_bytes[bytes] = {{}};",
        "vbar.Stats().loaded_bytes == bytes",
    ),
    "planning#from-a-program": ("", "forecast.fits"),
}


def program_of(prelude, chosen):
    """Its argument is the number of the block to run."""
    functions, cases = [], []
    for number, block in enumerate(chosen):
        before, after = CONTEXTS.get(block.name, ("", "1"))
        body = f'{before}\n#line 1 "{block.name}"\n{block.code}return {after} ? 0 : 3;'
        # An inline function that nobody calls is compiled, but needs nothing linked.
        functions.append(f"static inline int block_{number}(void) {{ {body} }}\n")
        cases.append(f"case {number}: return block_{number}();")
    main = f"switch (atoi(argv[1])) {{ {' '.join(cases)} }} return 4;"
    return f"{prelude}{''.join(functions)}int main(int argc, char** argv) {{ {main} }}\n"


@pytest.fixture(scope="module")
def folder(build, small_model, tmp_path_factory):
    """With both programs, and the models that they name."""
    if not (CUDA / "include/cuda.h").exists():
        assert not os.environ.get("CI"), "CI must have cuda.h"
        pytest.skip("PyTorch brought no cuda.h")
    folder = tmp_path_factory.mktemp("examples")
    (folder / "model.safetensors").symlink_to(small_model)
    (folder / "llama").symlink_to(small_model.parent)
    flags = [f"-I{path}" for path in (ROOT / "include", CUDA / "include")]
    flags += [f"-L{build}/libpager", "-lpager", f"-Wl,-rpath,{build}/libpager"]
    for language, compiler, prelude in [
        ("c", ["cc", "-std=c11", "-Werror", "-xc"], C_PRELUDE),
        ("cpp", ["c++", "-std=c++20", "-Werror", "-xc++"], CPP_PRELUDE),
    ]:
        source = program_of(prelude, blocks(language))
        command = [*compiler, "-", "-xnone", *flags, build / "tests/sim/libcuda.so.1"]
        subprocess.run([*command, "-o", folder / language], input=source, text=True, check=True)
    return folder


@pytest.mark.parametrize("block", blocks("c", "cpp"), ids=name_of)
def test_a_block(folder, run, monkeypatch, block):
    number = blocks(block.language).index(block)
    monkeypatch.chdir(folder)
    done = run(number, program=folder / block.language, gpus=int(block.name == GRAPH))
    assert done.returncode == 0, done.stderr
