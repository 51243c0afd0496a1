"""llama_script.py with libpager linked. It loads with `load BUDGET FOLDER`."""

from typing import Any

import llama_script
from transformers import AutoModelForCausalLM

import libpager.torch


def load(argument: str) -> Any:
    budget, _, folder = argument.partition(" ")
    return libpager.torch.from_pretrained(
        AutoModelForCausalLM, folder, budget=budget, device="cuda"
    )


if __name__ == "__main__":
    llama_script.main(load, libpager.torch.stats)
