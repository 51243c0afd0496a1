"""The arguments of a GPU benchmark that writes models to a folder and has several parts."""

import argparse
from pathlib import Path

import torch


def parser_of(description: str | None, parts: list[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    return parser


def parse_with_gpu(parser: argparse.ArgumentParser) -> argparse.Namespace:
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU")
    return arguments


def parse_arguments(description: str | None, parts: list[str]) -> argparse.Namespace:
    return parse_with_gpu(parser_of(description, parts))
