"""Compiles tokenizer.json into the flat image that a Tokenizer runs on.

fields, special_tokens, spec, model_spec      read and check the file
characters, vocabulary                        the normalizer's tables, and the trie
unigram, wordpiece, bpe                       each kind of model's own tables
shortcuts, glyphs, byte_level                 where a text may be cut, and the fast paths' tables
link                                          puts these parts together, or turns to `library`
"""
