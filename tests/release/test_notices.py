"""A library that is compiled into what we ship needs its notice."""

import re

from stranger import ROOT

SHIPPED = ("include", "libpager", "python/src", "tools/pagerctl", "tools/pagerd")
OURS_OR_THE_SYSTEMS = {"pager", "linux", "sys"}
NAMES = {"absl": "Abseil", "boost": "Boost", "CLI": "CLI11"}


def test_the_notices_name_every_library_that_is_included():
    paths = (path for folder in SHIPPED for path in (ROOT / folder).rglob("*.[ch]*"))
    code = "".join(path.read_text() for path in paths if path.suffix in (".cc", ".h", ".hpp"))
    libraries = set(re.findall(r"#include <(\w+)/", code)) - OURS_OR_THE_SYSTEMS
    words = set(re.findall(r"\w+", (ROOT / "THIRD_PARTY_NOTICES").read_text()))
    assert libraries
    assert {NAMES.get(library, library) for library in libraries} <= words
