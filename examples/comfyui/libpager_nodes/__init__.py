"""ComfyUI nodes that page models with libpager. Copy or link this folder into custom_nodes/."""

from .node_types import NODE_CLASS_MAPPINGS, NODE_DISPLAY_NAME_MAPPINGS

__all__ = ["NODE_CLASS_MAPPINGS", "NODE_DISPLAY_NAME_MAPPINGS"]
