"""A job's steps, in their order: staging, join, score, rank, export.

Each takes `Workers` and `Rows`, and leaves a result that outlives a kill.
"""
