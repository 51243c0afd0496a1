"""ComfyUI runs this before it imports PyTorch, which nothing here may do."""

import importlib
import sys
from pathlib import Path

# ComfyUI loads this file and __init__.py by their paths, and the two must share one package.
if "libpager_comfyui" not in sys.modules:
    sys.path.append(str(Path(__file__).resolve().parent))
    importlib.import_module("libpager_comfyui.startup").precede_dynamic_vram()
