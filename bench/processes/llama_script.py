"""An ordinary transformers program that knows nothing of libpager, for benchmarks.

It does what each line of its input says, and answers with a line of JSON.
"""

import gc
import hashlib
import json
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch
from transformers import AutoModelForCausalLM

PROMPT_TOKENS = 32
LONG_TOKENS = 4096


def tokens(count: int) -> torch.Tensor:
    return (torch.arange(count) * 7919 % 100_000).view(1, -1).cuda()


def decode(model: Any) -> Iterator[torch.Tensor]:
    output = model(tokens(PROMPT_TOKENS))
    while True:
        yield output.logits
        output = model(output.logits[:, -1:].argmax(-1), past_key_values=output.past_key_values)


def prefill(model: Any) -> Iterator[torch.Tensor]:
    while True:
        yield model(tokens(LONG_TOKENS), use_cache=False).logits


def measure(steps: Iterator[torch.Tensor], count: int) -> dict[str, Any]:
    seconds, with_prefetch = [], []
    digest = hashlib.sha256()
    for _ in range(count):
        torch.cuda.synchronize()
        start = time.perf_counter()
        logits = next(steps)
        torch.cuda.current_stream().synchronize()  # As reading the output does.
        seconds.append(time.perf_counter() - start)
        torch.cuda.synchronize()
        with_prefetch.append(time.perf_counter() - start)
        # All of the last row, and a sum over the bits of each other one.
        for part in logits[0, -1], logits.view(torch.int32).sum(-1, dtype=torch.int32):
            digest.update(part.view(torch.uint8).cpu().numpy().tobytes())
        del logits
    return {"seconds": seconds, "with_prefetch": with_prefetch, "digest": digest.hexdigest()}


def load(folder: str) -> Any:
    return AutoModelForCausalLM.from_pretrained(folder, dtype="auto", device_map="cuda")


def main(load: Callable[[str], Any] = load, describe: Callable[[Any], Any] = repr) -> None:
    model: Any = None
    for line in sys.stdin:
        verb, _, argument = line.strip().partition(" ")
        answer = {}
        if verb == "context":
            torch.cuda.synchronize()
        elif verb == "load":
            model = load(argument)
        elif verb == "describe":
            answer = describe(model)
        elif verb in ("tidy", "drop"):
            model = model if verb == "tidy" else None
            gc.collect()
            torch.cuda.empty_cache()
        else:
            with torch.inference_mode():
                answer = measure({"decode": decode, "prefill": prefill}[verb](model), int(argument))
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    main()
