"""Whole jobs, from the user's files to a finished folder. docs/jobs.md explains how.

run         the order of the steps
functions   raytok.rerank, which takes the command's shapes of input in a Dataset
plan        what is checked before any of them; identity says what decides the results
steps/      staging, join, score, rank and export
inputs/     the readers of users' files
rows        the numbered rows that steps hand on; cells carries tables between their tasks
workers     runs a step's tasks on Ray, each once
ledger      the kept scores
folder      who owns the output folder, and whether it is finished; format_1 opens older ones
report      the figures at the end; progress and timeline show more
"""
