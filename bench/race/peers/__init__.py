"""Drives other offloaders and loaders through their public interfaces.

A peer's package is imported only in its own process, since some patch PyTorch or safetensors.
"""
