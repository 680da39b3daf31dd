"""Generators of the studies that the bundled models and the benchmarks use."""
