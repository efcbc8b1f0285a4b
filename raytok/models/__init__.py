"""Finds a model's files, and reads its saved settings. Nothing here imports torch."""
