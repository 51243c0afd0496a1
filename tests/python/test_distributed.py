"""The pipeline-parallel example, with two ranks on the host device."""

import os
import re
import subprocess
import sys
from pathlib import Path

import torch

from tiny_models import load_plain, same_bits

EXAMPLE = Path(__file__).parents[2] / "examples/pipeline_parallel.py"


@torch.no_grad()
def test_two_ranks_give_the_whole_models_bits(saved, tmp_path):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    options = ["--device=cpu", "--budget=40%", f"--save={tmp_path / 'logits.pt'}"]
    # The number of threads decides how sums are split.
    environment = os.environ | {"OMP_NUM_THREADS": str(torch.get_num_threads())}
    command = [*torchrun, "--local-addr=127.0.0.1", EXAMPLE, saved("llama"), *options]
    output = subprocess.check_output(command, env=environment, text=True, timeout=300)

    plain = load_plain(saved("llama"), "cpu")
    expected = [plain(batch, use_cache=False).logits for batch in torch.arange(64).view(4, 1, 16)]
    assert same_bits(torch.load(tmp_path / "logits.pt"), torch.stack(expected))
    parts = [tuple(map(int, found)) for found in re.findall(r"(\d+) bytes in (\d+)", output)]
    assert sum(size for size, _ in parts) == sum(tensor.nbytes for tensor in plain.parameters())
    assert all(peak <= 0.4 * size for size, peak in parts)
