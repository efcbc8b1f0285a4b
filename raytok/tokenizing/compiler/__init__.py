"""Compiles tokenizer.json into the flat image that a Tokenizer runs on.

fields, special_tokens, spec      read and check the file
characters, vocabulary            the tables of the general path
shortcuts                         the guards and tables of the fast path
link                              puts them together
"""
