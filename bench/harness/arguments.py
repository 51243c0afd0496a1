"""The arguments that `python -m bench` gives to each benchmark's process."""

import argparse
from pathlib import Path

PAGERCTL = "tools/pagerctl/pagerctl"
PAGERD = "tools/pagerd/pagerd"
PLUGIN = "integrations/ggml/libggml-pager.so"


def parser_of(description: str | None) -> argparse.ArgumentParser:
    """A benchmark may add options of its own.

    `folder` is for models, `out` is kept with the results, and `only` has the parts to run.
    """
    parser = argparse.ArgumentParser(
        usage=argparse.SUPPRESS,
        description=description,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    for name in ("--folder", "--out", "--build"):
        parser.add_argument(name, type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--only", nargs="*", default=[], help=argparse.SUPPRESS)
    return parser


def parse_arguments(description: str | None) -> argparse.Namespace:
    return parser_of(description).parse_args()
