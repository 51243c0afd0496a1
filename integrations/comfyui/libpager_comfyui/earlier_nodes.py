"""The nodes that saved workflows name. They add nothing, and ComfyUI hides them in its menus."""

from typing import Any

import nodes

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
    return type(stock.__name__, (stock,), {"CATEGORY": "libpager", "DEPRECATED": True})


def _passing_node(kind: str) -> type:
    class Pass:
        CATEGORY = "libpager"
        DEPRECATED = True
        DESCRIPTION = "Passes its input on, since every loader's models are paged."
        FUNCTION = "run"
        RETURN_TYPES = (kind,)

        @classmethod
        def INPUT_TYPES(cls) -> dict[str, Any]:
            return {"required": {kind.lower(): (kind,)}}

        def run(self, **inputs: Any) -> tuple[Any]:
            return (inputs[kind.lower()],)

    return Pass


NODE_CLASS_MAPPINGS = {
    **{f"Paged{name}": _loader_node(nodes.NODE_CLASS_MAPPINGS[name]) for name in _LOADERS},
    **{f"Page{name}": _passing_node(kind) for name, kind in _TYPES.items()},
}
NODE_DISPLAY_NAME_MAPPINGS = {
    **{f"Paged{name}": f"{title} (libpager)" for name, title in _LOADERS.items()},
    **{f"Page{name}": f"Page {name} (libpager)" for name in _TYPES},
}
