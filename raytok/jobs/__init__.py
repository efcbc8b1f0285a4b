"""Whole jobs, from the user's files to a finished folder.

run         the order of the steps
inputs/     reads what users have, and stages it as Parquet pairs
source      numbers the rows, and reads those that are not done
ledger      writes parts under Ray's checkpointing, and knows which count
folder      who owns the output folder, and whether it is finished
export      the second pass: top_k, JSON Lines, TREC
report      the figures at the end; timeline draws them
"""
