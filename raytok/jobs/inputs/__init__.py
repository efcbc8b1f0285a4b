"""Reads the files that users have, as streams of Arrow tables.

files       finds them
reading     any file, or an extent of one, through the reader of its format:
            parquet, jsonl (with records), delimited and runs; the last three through lines
names       finds the columns that play a role
pairs       makes one pair a row of what was read, with candidates for lists
schemas     brings tables of differing schemas under one
"""
