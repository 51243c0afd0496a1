"""libpager in a real ComfyUI server."""
