"""The commands behind the figures in docs/performance.md, which lists them."""
