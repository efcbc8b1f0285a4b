"""Joins fixed text to each text of a column, before the column is encoded."""

from dataclasses import dataclass
from typing import Any

from raytok.tokenizing.columns import as_texts


@dataclass(frozen=True)
class Glue:
    lead: str = ""
    trail: str = ""


def glued(column: Any, glue: Glue, name: str) -> Any:
    """A null stays a null. `name` is what an error calls the column."""
    if not glue.lead and not glue.trail:
        return column
    if isinstance(column, str):
        return glue.lead + column + glue.trail
    values = as_texts(column, name).values
    if isinstance(values, tuple):
        return [None if text is None else f"{glue.lead}{text}{glue.trail}" for text in values]
    import pyarrow as pa
    import pyarrow.compute as pc

    lead, trail, nothing = (pa.scalar(t, pa.large_string()) for t in (glue.lead, glue.trail, ""))
    return pc.binary_join_element_wise(lead, values.cast(pa.large_string()), trail, nothing)
