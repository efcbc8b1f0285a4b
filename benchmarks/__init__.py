"""The commands behind the figures in docs/performance.md: `python -m benchmarks --help`."""
