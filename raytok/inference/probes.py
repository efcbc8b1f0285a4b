"""The rows on which a packed pass is checked at load."""

from raytok.inference.batch import Batch
from raytok.options import TokenOptions
from raytok.tokenizing.fitting import Fitter
from raytok.tokenizing.token_rows import TokenRows

# Attention kernels change their way of working at 64 and at 128 tokens.
LONG_ROW = 160
STORY = (
    "Mix flour, water, yeast and salt, and knead the dough for ten minutes. It then rises for "
    "about two hours in a warm room, or overnight in the cold. Der Teig geht zwei Stunden. "
)
PAIRS = (
    ("how long does bread rise", "The baker opens at six."),
    ("Wo steht der Turm?", "塔在河边。"),
    ("a", ""),
    ("which token pads", "The token <pad> does."),
)


def make_probes(fitter: Fitter, reach: int, takes_types: bool) -> Batch:
    """The first row is longer than twice `reach`, and starts as the second does."""
    positions = fitter.tokenizer.files.saved.positions
    length = max(LONG_ROW, 2 * reach + 32) + fitter.overhead
    options = TokenOptions(
        max_length=min(length, positions or length),
        control_tokens=fitter.options.control_tokens,
        chat_markup=fitter.options.chat_markup,
        prompt=fitter.prompt,
    )
    queries, documents = zip((PAIRS[0][0], STORY * (length // 30)), *PAIRS, strict=True)
    sides = (documents, None) if fitter.tokenizer.files.embeds else (queries, documents)
    tokens = Fitter(fitter.tokenizer, None, options).encode(*sides, truncation="longest_first")
    rows = TokenRows.from_batch(tokens)
    return Batch.of(rows[rows.lengths > 0], fitter, takes_types)
