"""Measures tinyray beside Ray and the standard library's pools. Run `python -m benchmarks --help`."""
