"""PyTorch models whose parameters are paged through a fixed budget of device memory."""

from libpager.torch._paging import set_budget, stats
from libpager.torch._transformers import from_pretrained

__all__ = ["from_pretrained", "set_budget", "stats"]
