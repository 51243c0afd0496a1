import os
import subprocess

import built
import daemon
import programs as catalogue
import pytest

build = built.build
small_model = built.small_model
longer_model = built.longer_model
site = daemon.site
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
