"""llama_script.py with libpager linked. It loads with `load SOCKET BUDGET FOLDER`."""

import os
from typing import Any

from transformers import AutoModelForCausalLM

import libpager.torch
from bench.processes import llama_script


def load(argument: str) -> Any:
    os.environ["PAGER_SOCKET"], budget, folder = argument.split(" ", 2)
    return libpager.torch.from_pretrained(
        AutoModelForCausalLM, folder, budget=budget, device="cuda"
    )


if __name__ == "__main__":
    llama_script.main(load, libpager.torch.stats)
