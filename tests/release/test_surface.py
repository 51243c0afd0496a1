"""Compares the public interface with surface.txt. With PAGER_TEST_RECORD=1, adds what is new."""

import os
from pathlib import Path

import surface_c
import surface_tools

RECORD = Path(__file__).with_name("surface.txt")


def test_the_interface_is_the_recorded_one(build, model, tmp_path):
    present = {
        *surface_c.symbols(build),
        *surface_c.signatures(),
        *surface_c.layouts(tmp_path),
        *surface_tools.flags(build / "tools/pagerctl/pagerctl"),
        *surface_tools.flags(build / "tools/pagerd/pagerd"),
        *surface_tools.json_keys(build, model, tmp_path),
    }
    recorded = set(RECORD.read_text().splitlines())
    gone = "\n".join(sorted(recorded - present))
    assert not gone, f"users rely on these, which are gone or changed:\n{gone}"

    if os.environ.get("PAGER_TEST_RECORD"):
        RECORD.write_text("".join(f"{line}\n" for line in sorted(present)))
    else:
        new = "\n".join(sorted(present - recorded))
        assert not new, f"record these with `PAGER_TEST_RECORD=1 pytest {__file__}`:\n{new}"
