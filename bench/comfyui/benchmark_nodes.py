"""Custom nodes for the benchmark: fixed inputs, and a digest of the result."""

import hashlib
from pathlib import Path
from typing import Any

import torch


class RandomPrompt:
    FUNCTION = "make"
    RETURN_TYPES = ("CONDITIONING",)

    @classmethod
    def INPUT_TYPES(cls) -> dict[str, Any]:
        return {"required": {"tokens": ("INT", {}), "width": ("INT", {})}}

    def make(self, tokens: int, width: int) -> tuple[Any]:
        generator = torch.Generator().manual_seed(0)
        context = torch.randn(1, tokens, width, generator=generator)
        return ([[context, {"pooled_output": torch.randn(1, 768, generator=generator)}]],)


class Digest:
    FUNCTION = "digest"
    OUTPUT_NODE = True
    RETURN_TYPES = ()

    @classmethod
    def INPUT_TYPES(cls) -> dict[str, Any]:
        return {"optional": {"latent": ("LATENT", {}), "image": ("IMAGE", {})}}

    def digest(self, latent: Any = None, image: Any = None) -> dict[str, Any]:
        values = (image if latent is None else latent["samples"]).cpu().contiguous()
        if not values.isfinite().all() or values.min() == values.max():
            raise ValueError("the result is constant or not finite, so its bits show nothing")
        digest = hashlib.sha256(values.view(torch.uint8).numpy().data).hexdigest()
        fields = (line.split() for line in Path("/proc/self/status").read_text().splitlines())
        private = sum(int(one[1]) << 10 for one in fields if one[0] in ("RssAnon:", "RssShmem:"))
        return {"ui": {"digest": [digest], "private_bytes": [private]}}


NODE_CLASS_MAPPINGS = {"RandomPrompt": RandomPrompt, "Digest": Digest}
