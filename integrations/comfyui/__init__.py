"""ComfyUI imports this once its own nodes are there."""

import importlib

from . import prestartup_script  # noqa: F401  A host that embeds ComfyUI may not have run it.

_nodes = importlib.import_module("libpager_comfyui.earlier_nodes")
NODE_CLASS_MAPPINGS = _nodes.NODE_CLASS_MAPPINGS
NODE_DISPLAY_NAME_MAPPINGS = _nodes.NODE_DISPLAY_NAME_MAPPINGS

# Where dynamic VRAM is off, nothing has decided yet.
importlib.import_module("libpager_comfyui.startup").start()
