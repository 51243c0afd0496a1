"""The nodes: a paged twin of each common loader, and one that pages each type of model."""

from typing import Any

import nodes

from .conversion import load_paged, paged_copy

_LOADERS = {
    "CheckpointLoaderSimple": "Load Checkpoint",
    "UNETLoader": "Load Diffusion Model",
    "CLIPLoader": "Load CLIP",
    "DualCLIPLoader": "Load Two CLIPs",
    "VAELoader": "Load VAE",
    "ControlNetLoader": "Load ControlNet",
}
_TYPES = {"Model": "MODEL", "CLIP": "CLIP", "VAE": "VAE", "ControlNet": "CONTROL_NET"}


def _loader_node(stock: Any) -> type:
    class Loader(stock):  # type: ignore[misc]
        CATEGORY = "libpager"
        DESCRIPTION = "Pages the weights from their file, with no copy of them in RAM."
        FUNCTION = "load_paged"

        def load_paged(self, **inputs: Any) -> tuple[Any, ...]:
            return load_paged(lambda: getattr(self, stock.FUNCTION)(**inputs))

    return Loader


def _paging_node(kind: str) -> type:
    class Page:
        CATEGORY = "libpager"
        DESCRIPTION = "Pages what any loader has loaded. Put it straight after the loader."
        FUNCTION = "page"
        RETURN_TYPES = (kind,)

        @classmethod
        def INPUT_TYPES(cls) -> dict[str, Any]:
            return {"required": {kind.lower(): (kind,)}}

        def page(self, **inputs: Any) -> tuple[Any]:
            return (paged_copy(inputs[kind.lower()]),)

    return Page


NODE_CLASS_MAPPINGS = {
    **{f"Paged{name}": _loader_node(getattr(nodes, name)) for name in _LOADERS},
    **{f"Page{name}": _paging_node(kind) for name, kind in _TYPES.items()},
}
NODE_DISPLAY_NAME_MAPPINGS = {
    **{f"Paged{name}": f"{title} (libpager)" for name, title in _LOADERS.items()},
    **{f"Page{name}": f"Page {name} (libpager)" for name in _TYPES},
}
