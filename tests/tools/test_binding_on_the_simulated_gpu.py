"""The extension on a GPU that runs out of memory. PyTorch cannot run there, so it is left out."""

import os
import subprocess
import sys

import pytest
from programs import SOURCES

PROGRAM = """
import sys, libpager
from libpager import _core

def opened(pages):
    model = _core.Model()
    model.add_tensor("w", "w", "U8", [], pages * 4096, sys.argv[1].encode(), 0, 0)
    vbar = _core.Vbar(libpager.Pager(pages * 4096, "cuda")._handle, model, None)
    operand = _core.Operand(vbar, 0, 0, lambda *guise: 0, (0, pages * 4096), False, set())
    return vbar, lambda: _core.call_pinned(len, [(operand, False, [])])

for taken in range(1, 9):
    (_, hog), (vbar, resume) = opened(taken), opened(8)
    hog()
    try:
        resume()
    except libpager.OutOfMemoryError:
        print("refused, holding", vbar.stats()["device_bytes"])
    del _, hog
    resume()
    print("loaded", vbar.stats()["loaded_bytes"])
    del vbar, resume
"""

ALLOCATING = """
import ctypes, sys, libpager
from libpager import _core

PAGE = 4096
file, runtime, library, way = sys.argv[1:]
user = ctypes.CDLL(library)
pager, model = libpager.Pager("auto", "cuda"), _core.Model()
for page in range(16):
    model.add_tensor(str(page), str(page), "U8", [], PAGE, file.encode(), page * PAGE, 0)
vbar = _core.Vbar(pager._handle, model, None)
for page in range(16):
    operand = _core.Operand(vbar, page, page, lambda *guise: 0, (0, PAGE), False, set())
    _core.call_pinned(len, [(operand, False, [])])
print(*_core.watch_allocations(library, "cuda"))
for pages in (0, 14, 18):
    status = pages and getattr(user, way)(ctypes.c_size_t(pages * PAGE))
    print(status, vbar.stats()["device_bytes"] // PAGE)
refusals = ctypes.c_int.in_dll(ctypes.CDLL(runtime), "refusals")
print("refused", refusals.value, "of", _core.requested_bytes() // PAGE)
"""


def simulate(build, memory, program, *arguments):
    environment = os.environ | {
        "LD_LIBRARY_PATH": str(build / "tests/sim"),
        "PAGER_SIM_GRANULARITY": "4k",
        "PAGER_SIM_MEMORY": memory,
    }
    command = [sys.executable, "-c", program, *arguments]
    return subprocess.check_output(command, env=environment, text=True)


def test_each_allocation_of_a_resume_fails_in_turn_and_can_be_retried(build, small_model):
    assert simulate(build, "32k", PROGRAM, small_model) == "refused, holding 0\nloaded 32768\n" * 8


@pytest.mark.parametrize("way", ["Plain", "Async", "Expandable"])
@pytest.mark.parametrize("binding", ["lazy", "now"])
def test_weights_give_way_before_pytorch_allocates(build, small_model, tmp_path, way, binding):
    runtime, library = tmp_path / "libruntime.so", tmp_path / "libuser.so"
    shared = ["cc", "-shared", "-fPIC", "-Wall", "-Werror", SOURCES / "allocator_user.c"]
    driver = build / "tests/sim/libcuda.so.1"
    subprocess.run([*shared, "-DSTAND_IN_RUNTIME", driver, "-o", runtime], check=True)
    subprocess.run([*shared, runtime, f"-Wl,-z,relro,-z,{binding}", "-o", library], check=True)
    # Of 32 pages, the headroom takes 8 and the margin 1.
    output = simulate(build, "128k", ALLOCATING, small_model, runtime, library, way)
    assert output.splitlines() == [
        "cudaMalloc cudaMallocAsync cuMemCreate",
        *("0 16", "0 9", "0 0"),
        "refused 0 of 32",
    ]
