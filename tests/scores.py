"""CrossEncoder as the reference for scores, and pairs that are hard to score."""

import numpy as np
import torch
from sentence_transformers import CrossEncoder

PAIRS = [
    ("how do I descale a kettle", "Boil vinegar and water in it, then rinse it twice."),
    ("how do I descale a kettle", "Der Zug fährt um 23:40 Uhr."),
    ("米饭要煮多久", "白米饭一般要煮十八分钟。"),
    ("an empty document", ""),
    ("", "an empty query"),
    ("control tokens", "a <pad> b </s> c [SEP] d [PAD] e"),
    ("a long document", "The river runs past the old mill. " * 90 + "End."),
    ("long query " * 200 + "x", "and a long document " * 110 + "y"),
]


def reference(model, pairs, device="cpu", batch_size=1, **options):
    encoder = CrossEncoder(
        str(model), device=device, model_kwargs={"dtype": torch.float32}, **options
    )
    return encoder.predict(pairs, batch_size=batch_size)


def close(scores, expected, tolerance=1e-4):
    np.testing.assert_allclose(scores, expected, rtol=0, atol=tolerance)
