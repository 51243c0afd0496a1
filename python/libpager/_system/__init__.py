"""All that the package asks of the operating system. Each system's file has the same functions."""

import sys

from libpager._system._mapping import Mapping

if sys.platform == "win32":
    from libpager._system import _windows as system
else:
    from libpager._system import _linux as system

__all__ = ["Mapping", "system"]
