"""Benchmarks of logitd against peer implementations. docs/performance.md has the method and the results."""
