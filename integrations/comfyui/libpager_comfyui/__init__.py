"""Pages ComfyUI's models with libpager. Only `takeover` and `earlier_nodes` import ComfyUI."""
