"""Ids to scores. Only here is torch imported, and `score_rule` does without it.

reranker, embedder   the public classes; local is what they share
scorer, vectorizer   rows of ids to scores or vectors, also for the stages
runner        batches under a token budget, and what to do when memory or range runs out
model         loads a model, and checks its packed pass against transformers' own
families/     what a model computes, written once for all devices
heads/        how logits are read from the last states
backends/     how a device computes: linear layers, attention, copies, the token budget
score_rule    which logit is the score, and its activation
"""
