"""Lossless packing: its sizes, its speed and its caches."""
