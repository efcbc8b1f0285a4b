"""Finds a model's files, and reads all its saved settings. Nothing here imports torch.

files               where the files are, in a folder or on the hub
settings            one frozen description of all that decides the model's ids and scores
known_keys          which keys of sentence-transformers' files are applied, and which are harmless
tokenizer_setup     what transformers makes of tokenizer.json, from tokenizer_classes and
                    added_tokens
"""
