"""A Llama-like model split by layers among ranks, each of which pages its own part.

    torchrun --standalone --nproc-per-node 2 examples/pipeline_parallel.py MODEL --budget 50%

Every rank maps the same files, so ranks on one machine share one copy in the page cache.
"""

import argparse
import os
from typing import Any

import torch
import torch.distributed as distributed
from transformers import AutoModelForCausalLM

import libpager.torch


def load_stage(name: str, rank: int, ranks: int) -> Any:
    """Loading on the CPU only maps the files. What this rank does not need is never read."""
    model = AutoModelForCausalLM.from_pretrained(name)
    body = model.model
    count = len(body.layers)
    body.layers = body.layers[count * rank // ranks : count * (rank + 1) // ranks]
    if rank > 0:
        body.embed_tokens = None
    if rank < ranks - 1:
        body.norm = model.lm_head = torch.nn.Identity()
    return model


@torch.no_grad()
def run_stage(stage: Any, batch: torch.Tensor, rank: int, ranks: int) -> torch.Tensor:
    if rank == 0:
        inputs = {"input_ids": batch}
    else:
        shape = (*batch.shape, stage.config.hidden_size)
        inputs = {"inputs_embeds": torch.empty(shape, dtype=stage.dtype, device=batch.device)}
        distributed.recv(inputs["inputs_embeds"], rank - 1)
    output: torch.Tensor = stage(**inputs, use_cache=False).logits
    if rank < ranks - 1:
        distributed.send(output, rank + 1)
    return output


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--budget", default="auto", help="of each rank")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cuda")
    parser.add_argument("--save", help="a file for the logits")
    arguments = parser.parse_args()

    device = "cpu"
    if arguments.device == "cuda" and libpager.torch.is_available():
        device = f"cuda:{os.environ['LOCAL_RANK']}"
        torch.cuda.set_device(device)
    distributed.init_process_group("gloo" if device == "cpu" else "nccl")
    rank, ranks = distributed.get_rank(), distributed.get_world_size()
    stage = libpager.torch.page(load_stage(arguments.model, rank, ranks), arguments.budget, device)

    # While one rank works on a batch, the rank before it is already on the next.
    batches = torch.arange(4 * 16, device=device).view(4, 1, 16)
    outputs = [run_stage(stage, batch, rank, ranks) for batch in batches]
    stats = libpager.torch.stats(stage)
    print(f"rank {rank}: {stats['model_bytes']} bytes in {stats['peak_device_bytes']} on {device}")
    if rank == ranks - 1 and arguments.save:
        torch.save(torch.stack(outputs).cpu(), arguments.save)
    distributed.destroy_process_group()


if __name__ == "__main__":
    main()
