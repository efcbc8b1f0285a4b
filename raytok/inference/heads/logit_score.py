"""A causal model's score: the last token's logit for "yes", less its logit for "no"."""

from typing import Any

import tokenizers
import torch

from raytok.errors import ModelError
from raytok.inference.backends.base import Backend
from raytok.inference.heads.base import Head
from raytok.inference.heads.pooling import Pooling
from raytok.models.files import ModelFiles


class Difference(torch.nn.Module):
    """Of the entries for the answers, in the last dimension; or the one answer's entry."""

    def __init__(self, answers: list[int]) -> None:
        super().__init__()
        self.answers = answers

    def forward(self, logits: torch.Tensor) -> torch.Tensor:
        yes, *no = (logits[..., id : id + 1].float() for id in self.answers)
        return yes - no[0] if no else yes


def read_answers(files: ModelFiles) -> list[int]:
    """The id of "yes", and that of "no" if the model has one."""
    if files.saved.modules:
        config = files.saved.modules[0].config
        ids = [config.get("true_token_id"), config.get("false_token_id")]
        ids = ids[:1] if ids[1] is None else ids
    else:
        vocabulary = tokenizers.Tokenizer.from_file(str(files.tokenizer_here()))
        ids = [vocabulary.token_to_id(answer) for answer in ("yes", "no")]
    answers = [id for id in ids if isinstance(id, int)]
    if len(answers) < len(ids):
        raise ModelError(
            f"{files.name} has no tokens 'yes' and 'no', and no LogitScore with others"
        )
    return answers


def head_on_logits(answers: list[int], backend: Backend) -> Head:
    """For the stock pass, where a model may scale or cap its logits."""
    return Head(Pooling(("lasttoken",)), [Difference(answers)], backend)


def head_on_states(network: Any, answers: list[int], backend: Backend) -> Head:
    """One row of weights, in place of a product with the whole vocabulary."""
    row = Difference(answers)(network.get_output_embeddings().weight.T).T
    layer = torch.nn.Linear(row.shape[1], 1, bias=False)
    layer.weight = torch.nn.Parameter(row.clone())
    return Head(Pooling(("lasttoken",)), [layer], backend)
