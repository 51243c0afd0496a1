"""Environment variables, as users type them."""

import os


def read(name: str) -> str:
    """Without the blanks and quotes that cmd.exe leaves in it. Empty if it is not set."""
    return os.environ.get(name, "").strip().strip('"')
