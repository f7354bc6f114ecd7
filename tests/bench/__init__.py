"""Benchmarks. Each figure is a ratio to a baseline from the same run."""
