"""Ids to scores. Only here is torch imported, and `score_rule` does without it.

reranker      the public class
scorer        windows, batches under a token budget, and what to do when memory or range runs out
model         loads a model, and checks its packed pass against transformers' own
families/     what a model computes, written once for all devices
heads/        how logits are read from the last states
backends/     how a device computes: linear layers, attention, copies, the token budget
score_rule    which logit is the score, and its activation
"""
