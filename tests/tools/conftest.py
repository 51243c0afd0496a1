import os
import subprocess
import tempfile
from pathlib import Path

import built
import programs as catalogue
import pytest
from daemon import Site

build = built.build
small_model = built.small_model
longer_model = built.longer_model
programs = catalogue.programs
cudart_programs = catalogue.cudart_programs


@pytest.fixture
def run(build):
    """Runs a program on the simulated GPU, which loads as both vendors' drivers."""

    def call(*arguments, program="tools/pagerctl/pagerctl", gpus=1, **variables):
        environment = os.environ | {
            "LD_LIBRARY_PATH": f"{build}/tests/sim:{build}/tests/hip:{build}/tests/nvml",
            "PAGER_SIM_DEVICES": str(gpus),
            "PAGER_SIM_GRANULARITY": "4k",
        }
        command = [build / program, *map(str, arguments)]
        return subprocess.run(command, env=environment | variables, capture_output=True, text=True)

    return call


@pytest.fixture
def site(build, longer_model):
    """For a daemon and its clients. A socket's path must be short."""
    with tempfile.TemporaryDirectory(prefix="pagerd-", dir="/tmp") as folder:
        made = Site(build, Path(folder), longer_model)
        yield made
        made.close()
