"""Reads the files that users have, as streams of Arrow tables."""
