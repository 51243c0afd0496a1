"""Models of published shapes with random weights, which several benchmarks run."""
