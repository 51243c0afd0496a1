"""The cost of the C ABI's calls."""
