"""The cross-encoder's forward pass. Only here is torch imported, and `head` does without it.

reranker -> scorer -> packed, stock -> network, onednn -> head
"""
