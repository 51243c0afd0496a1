"""The extension on a GPU that runs out of memory. PyTorch cannot run there, so it is left out."""

import os
import subprocess
import sys

PROGRAM = """
import sys, types, libpager
from libpager import _core

def opened(pages):
    model = _core.Model()
    model.add_tensor("w", "w", "U8", [], pages * 4096, sys.argv[1].encode(), 0, 0)
    vbar = _core.Vbar(libpager.Pager(pages * 4096, "cuda")._handle, model, None)
    layout = types.SimpleNamespace(at=lambda address, *guise: address)
    operand = _core.Operand(vbar, 0, 0, layout, (0, pages * 4096), False)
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


def test_each_allocation_of_a_resume_fails_in_turn_and_can_be_retried(build, small_model):
    environment = os.environ | {
        "LD_LIBRARY_PATH": str(build / "tests/sim"),
        "PAGER_SIM_GRANULARITY": "4k",
        "PAGER_SIM_MEMORY": "32k",
    }
    command = [sys.executable, "-c", PROGRAM, small_model]
    output = subprocess.check_output(command, env=environment, text=True)
    assert output == "refused, holding 0\nloaded 32768\n" * 8
