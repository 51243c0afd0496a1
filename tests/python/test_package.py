"""The part of the package that needs no PyTorch."""

import json
import re
import struct
import subprocess
import sys
from pathlib import Path

import pytest

import libpager


def test_importing_leaves_torch_alone():
    code = "import sys, libpager; print(libpager.__version__, 'torch' in sys.modules)"
    output = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert re.fullmatch(r"\d+\.\d+\.\d+ False\n", output)


def test_model_lists_its_tensors(tmp_path):
    entries = {
        "head.weight": {"dtype": "BF16", "shape": [2, 3], "data_offsets": [0, 12]},
        "head.bias": {"dtype": "F32", "shape": [2], "data_offsets": [12, 20]},
    }
    header = json.dumps(entries).encode().ljust(248)
    path = tmp_path / "model.safetensors"
    path.write_bytes(struct.pack("<Q", len(header)) + header + bytes(20))

    model = libpager.Model(tmp_path)
    bias, weight = sorted(model.tensors, key=lambda tensor: tensor.name)
    assert model.bytes == 20
    assert bias == libpager.TensorInfo("head.bias", "F32", (2,), 8, weight.weight, str(path), 268)
    assert (weight.dtype, weight.shape, weight.offset) == ("BF16", (2, 3), 256)


def test_a_missing_model(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent") as failure:
        libpager.Model(tmp_path / "absent")
    assert isinstance(failure.value, libpager.Error)


def test_pager_budget():
    pager = libpager.Pager("1GiB", "cpu")
    assert (pager.budget, pager.device) == (2**30, "host")
    pager.budget = "512m"
    assert pager.stats()["budget_bytes"] == 2**29
    with pytest.raises(ValueError, match="%"):
        pager.budget = "50%"


def test_a_pager_on_a_device_that_is_not_there():
    with pytest.raises(libpager.NoDeviceError):
        libpager.Pager("1GiB", "cuda:99")


def test_stats_has_every_field_of_the_c_struct():
    header = (Path(__file__).parents[2] / "include/pager/pager.h").read_text()
    body = re.search(r"struct pager_stats \{(.*?)\} pager_stats;", header, re.DOTALL)[1]
    fields = re.findall(r"^  (?:uint64_t|double) (\w+);", body, re.MULTILINE)
    assert list(libpager.Pager("1GiB", "cpu").stats()) == ["device", *fields]
