"""What `python -m bench` knows of the benchmarks, and how it runs them."""
