"""Ids to scores or vectors. Only here is torch imported, and `score_rule` does without it.

reranker, embedder   the public classes; local is what they share
scorer, vectorizer   rows of ids to scores or vectors, also for the stages
runner               batches under a token budget, and what to do when memory or range runs out
model                loads a network, and checks its packed pass against transformers' on probes
families/            what a model computes, written once for all devices
heads/               how logits or a vector are read from the last states
backends/            how a device computes: linear layers, attention, copies, the token budget
score_rule           whether a model can be used, which logit is its score, and its activation
"""
