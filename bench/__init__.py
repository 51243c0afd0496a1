"""libpager's benchmarks. `python -m bench list` names them."""
